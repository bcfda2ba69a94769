"""The `nn` dialect: named operators, each with its rules, meaning, decomposition and gradient."""
