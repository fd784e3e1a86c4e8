"""Compares several agents and rules on the same episodes."""
