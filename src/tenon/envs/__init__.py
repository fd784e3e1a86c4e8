"""Environments, and turning their steps into trajectories."""
