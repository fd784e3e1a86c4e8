"""Runs policies in environments, to collect rollouts, to evaluate and to record."""
