"""Stores, reads and writes demonstrations, and checks them against a learner's spaces."""
