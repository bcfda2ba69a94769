"""opc timed beside NumPy, PyTorch and JAX. See docs/performance.md."""
