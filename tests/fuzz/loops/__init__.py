"""The fuzzer of loops and branches, which docs/testing.md describes.

`drawing` writes a Python function, `cases` compares it jitted and plain, and `shrinking` cuts it.
"""
