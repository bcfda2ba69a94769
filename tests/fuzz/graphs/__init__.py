"""The fuzzer of short graphs, over every primitive, dtype and special value.

Hypothesis draws `recipes`, `rules` turn each into a `graph`, and `checks` compile them.
"""
