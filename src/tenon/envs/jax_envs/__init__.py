"""Supports environments that are pure JAX functions. Only modules that step them import JAX."""
