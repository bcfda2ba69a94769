"""The public ways to add operators and external kernels, and to look them up."""
