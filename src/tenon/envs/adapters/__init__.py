"""Adapts other libraries' environments to Gymnasium by duck typing, without importing them."""
