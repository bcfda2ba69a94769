"""What the compiler hands to the runtime, and what the runtime asks of it."""
