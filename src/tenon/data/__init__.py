"""Stores experience from environments and logs, and turns it into batches for learners."""
