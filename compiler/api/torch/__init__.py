"""`opc.torch`. `backend.py` has the steps of `torch.compile` in order."""
