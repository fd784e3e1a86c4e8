"""Trains many seeds and settings, on the local machine or on a Ray cluster."""
