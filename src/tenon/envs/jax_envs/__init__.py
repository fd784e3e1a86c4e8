"""Environments that are pure JAX functions. Only the modules that step them import JAX."""
