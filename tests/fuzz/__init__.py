"""The differential fuzzer, which docs/testing.md describes.

Hypothesis draws `recipes`, `rules` turn each into one of the `graphs`, and `checks` compile them.
"""
