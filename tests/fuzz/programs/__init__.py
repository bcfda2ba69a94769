"""The fuzzer of whole programs, which docs/testing.md describes.

`drawing` writes a function out of `statements` and `expressions`, over the variables of `cast`.
`checks` compares it jitted and plain, `coverage` measures it, and `shrinking` cuts it.
"""
