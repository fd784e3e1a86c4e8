"""Turns a request, in which some settings are "auto", into complete settings for one task."""
