"""The `tenon` command. Nothing here imports JAX until a command runs."""
