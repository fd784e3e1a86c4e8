"""When to update, and on what."""
