"""The basic array functions, with NumPy's rules, on IR values. `library/` is written on these."""
