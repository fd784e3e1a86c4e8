"""The checkpoint's format, and the migrations from older ones."""

from tenon.checkpoint.file import blaming_damage, peek, read, write

__all__ = ["blaming_damage", "peek", "read", "write"]
