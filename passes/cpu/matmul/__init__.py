"""Blocks, packs and chains a CPU's matmuls."""
