"""Stepping copies of an environment in other processes, here or on a cluster."""
