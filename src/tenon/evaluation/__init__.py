"""Plays whole episodes, to score or to record them."""
