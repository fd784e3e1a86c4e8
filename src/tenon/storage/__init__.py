"""Writes files safely, and stores nested data as JSON plus named arrays."""
