"""The IR: sizes, types, operations and their meaning."""
