"""Where each buffer lives, and which may be written in place."""
