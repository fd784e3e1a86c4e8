"""Describes Gymnasium spaces as typed leaves, and converts values to and from Tenon's arrays.

A *leaf* is a space that is not a Dict or a Tuple. The rest of Tenon, apart from the adapter for the
old Gym, leaves it to this package to tell the types of spaces apart.
"""
