"""What the networks of a policy keep of the other spaces that it was carried over from."""

from typing import Any, NamedTuple, Self

Rescaling = dict[str, Any]
"""By an action leaf's name, `[2, element]`: the scale and shift from its old [-1, 1] to the new."""


class Carried(NamedTuple):
    grown: tuple[str, ...] = ()
    """The observation's leaves with new elements, whose statistics are yet to be learnt."""
    rescalings: tuple[Rescaling, ...] = ()
    """One for each time that the action's bounds have changed."""

    def snapshot(self) -> dict[str, Any] | None:
        return self._asdict() if any(self) else None

    @classmethod
    def restore(cls, snapshot: dict[str, Any] | None) -> Self:
        return cls(**snapshot or {})
