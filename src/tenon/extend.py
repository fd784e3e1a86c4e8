"""The protocols for a user's own parts. Like those of `tenon` itself, these names are public."""

from tenon.collection.pure.protocol import JaxEnvironment

__all__ = ["JaxEnvironment"]
