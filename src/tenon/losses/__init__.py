"""Losses, returns and other mathematics of the algorithms, as small pure functions."""
