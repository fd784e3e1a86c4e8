"""Distributions, networks and normalization, and their assembly into a policy."""
