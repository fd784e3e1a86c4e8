"""Environments with several agents, as PettingZoo defines them. It is never imported here."""
