"""GPUs: their drivers, memory and streams, and running programs on them."""
