"""The parts of reverse-mode differentiation. `backward.py` is the way in."""
