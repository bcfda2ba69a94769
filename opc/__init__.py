"""opc compiles NumPy-style Python into a few fused native kernels."""

__version__ = "0.1.0"
