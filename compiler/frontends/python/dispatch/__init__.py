"""Takes a call of one of NumPy's functions or ufuncs to the function that traces it."""
