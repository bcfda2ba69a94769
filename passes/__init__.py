"""IR to IR, one pass a file. `opc.compiler.pipeline` puts them in order."""
