"""The fuzzers, which docs/testing.md describes: one of short `graphs`, and one of `programs`."""
