"""What a policy's networks keep from earlier spaces, after a transfer to new spaces."""

from typing import Any, NamedTuple, Self

Rescaling = dict[str, Any]
"""By action leaf name, the scale and shift `[2, element]` from the old [-1, 1] range to the new."""


class Carried(NamedTuple):
    grown: tuple[str, ...] = ()
    """The observation leaves that have new elements, whose statistics must still be learnt."""
    rescalings: tuple[Rescaling, ...] = ()
    """One rescaling for each time that the action's bounds have changed."""

    def snapshot(self) -> dict[str, Any] | None:
        return self._asdict() if any(self) else None

    @classmethod
    def restore(cls, snapshot: dict[str, Any] | None) -> Self:
        return cls(**snapshot or {})
