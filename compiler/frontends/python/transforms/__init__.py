"""Gradients, tangents, Jacobians and `vmap`, as they are recorded inside a trace."""
