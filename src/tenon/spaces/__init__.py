"""Gymnasium spaces as typed leaves, and the one conversion each way.

No other part of Tenon asks what kind a space is.
"""
