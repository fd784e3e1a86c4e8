"""Stores experience, and turns it into batches for updates."""
