"""Seats, which assign a player to each agent.

A Gymnasium environment has one seat, and a multi-agent environment (a game) has any number.
"""
