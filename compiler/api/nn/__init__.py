"""The operators of `opc.nn`: their argument checks, and the `nn` operations that each records."""
