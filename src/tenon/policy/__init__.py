"""Assembles policies and critics, and transfers a policy to other algorithms and spaces."""
