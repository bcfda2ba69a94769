"""The passes that rewrite stage `graph`, before fusion."""
