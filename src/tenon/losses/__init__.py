"""The mathematics, as small pure functions."""
