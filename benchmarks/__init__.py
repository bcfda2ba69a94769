"""opc timed beside NumPy, PyTorch and JAX. `make bench` runs it; docs/performance.md explains it."""
