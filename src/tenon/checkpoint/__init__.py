"""The checkpoint's format, and the migrations from older ones."""

from tenon.checkpoint.file import MODEL, blaming_damage, peek, read, write

__all__ = ["MODEL", "blaming_damage", "peek", "read", "write"]
