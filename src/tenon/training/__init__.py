"""The training loop, and what a run reads, writes and shows."""
