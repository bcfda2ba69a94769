"""What users call. `opc/__init__.py` exports it."""
