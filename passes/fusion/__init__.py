"""From stage `graph` to stage `fused`: which operations share a kernel."""
