"""Many seeds and settings, on this machine or on a Ray cluster."""
