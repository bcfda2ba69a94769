"""Scripts that generate files in this repository."""
