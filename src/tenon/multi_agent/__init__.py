"""Plays games of several agents: their turns, their rollouts and self-play."""
