"""Files, threads, forks and the garbage collector."""
