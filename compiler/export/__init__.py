"""`opc.build`: a graph as a C library that needs no Python."""
