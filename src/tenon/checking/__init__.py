"""Finds problems in an environment or a log that would spoil training, before training starts."""
