"""Distributions over actions, and the heads that make them from a network's outputs."""
