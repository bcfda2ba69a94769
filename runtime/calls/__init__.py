"""`Program`, and how a Python call reaches its code."""
