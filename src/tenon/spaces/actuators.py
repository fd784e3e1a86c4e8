"""Turns a policy's choice into the action that is applied, under a rate limit or a baseline.

The policy still chooses a number from -1 to 1 for each continuous element. Under `max_change` that
is the element's move, as a share of the limit. With a baseline it is the correction to the rule's
action, as a share of the authority. Every method takes NumPy or JAX arrays.
"""

from typing import Any

import numpy as np

from tenon.errors import TenonError
from tenon.settings.control import Control
from tenon.spaces.actions import ActionSpace, Bounded, Choice

# An action is rounded several times on its way out, so each bound is tightened by this many units
# in the last place.
_ROUNDINGS = 8


class Actuators:
    """The continuous elements of an action. Their *positions* are in the action's own units."""

    def __init__(self, actions: ActionSpace, control: Control, asked_by: str) -> None:
        owners = [(leaf, part) for leaf in actions.leaves for part in leaf.parts]
        own = [(leaf, part) for leaf, part in owners if not isinstance(part, Choice)]
        dtypes = [np.dtype(leaf.space.dtype) for leaf, part in own for _ in range(part.count)]
        are_bounded = all(isinstance(part, Bounded) for _, part in own)
        if not (own and are_bounded and all(x.kind == "f" for x in dtypes)):
            raise TenonError(
                f"{asked_by} needs continuous actions, all of them in a Box of floats that has "
                f"both bounds, and the action space is {actions.declared}. Declare such a Box."
            )
        if actions.has_alternatives:
            raise TenonError(
                f"{asked_by} can't apply to a OneOf, whose elements aren't used at every step. "
                "Declare a Dict or Tuple."
            )
        if control.authority and actions.has_discrete:
            raise TenonError(
                "baseline can't apply to discrete actions, which have no small correction. Clone "
                "the rule with BC and pass that agent as start_from, or leave the choices to the "
                "environment."
            )
        is_own = np.repeat([not isinstance(x, Choice) for x in actions.parts], _counts(actions))
        self.size, self._width = len(dtypes), actions.width
        self._columns = np.flatnonzero(is_own)
        self._order = np.where(is_own, is_own.cumsum() - 1, self.size + np.arange(actions.width))
        low, high = (np.concatenate([getattr(x, end) for _, x in own]) for end in ("low", "high"))
        self.low, self.high, self.centre, self._radius = (
            x.astype(np.float32) for x in (low, high, (low + high) / 2, (high - low) / 2)
        )
        grain = [max(np.finfo(x).eps / 4, np.finfo(np.float32).eps) for x in dtypes]
        rounding = _ROUNDINGS * np.array(grain, float) * np.maximum(np.abs(low), np.abs(high))
        self.step = _bound("max_change", control.max_change, rounding)
        self.authority = _bound("authority", control.authority, rounding)

    def positions(self, rows: Any) -> Any:
        """Returns the positions in action rows."""
        return _like(self.centre, rows) + _like(self._radius, rows) * rows[..., self._columns].clip(
            -1, 1
        )

    def rows(self, positions: Any) -> Any:
        """Returns the continuous columns of the action rows with these positions."""
        return (positions - _like(self.centre, positions)) / _like(self._radius, positions)

    def applied(self, rows: Any, last: Any, advice: Any, is_trusted: Any = True) -> tuple[Any, Any]:
        """Returns the rows with the applied action in place of the choice, and its positions.

        `last` holds the positions before, and `advice` the baseline's. Where the policy isn't
        trusted, the baseline gets no correction. If the two bounds conflict, `max_change` holds.
        """
        xp = rows.__array_namespace__()
        low, high = _like(self.low, rows), _like(self.high, rows)
        if self.step is None and self.authority is None:
            return rows, self.positions(rows)
        choice = xp.clip(rows[..., self._columns], -1, 1)
        if self.authority is None:
            wanted = last + _like(self.step, rows) * choice
        else:
            wanted = advice + xp.where(is_trusted, _like(self.authority, rows) * choice, 0)
            if self.step is not None:
                wanted = xp.clip(
                    wanted, last - _like(self.step, rows), last + _like(self.step, rows)
                )
        positions = xp.clip(wanted, low, high)
        return self._with(rows, self.rows(positions)), positions

    def chosen(self, rows: Any, last: Any, advice: Any) -> Any:
        """Returns the rows with the choice that leads to each applied action, or comes nearest."""
        if self.step is None and self.authority is None:
            return rows
        return self._with(rows, self.shares(rows, last, advice).clip(-1, 1))

    def shares(self, rows: Any, last: Any, advice: Any) -> Any:
        """Returns each applied move or correction as a share of its bound."""
        origin, bound = (last, self.step) if self.authority is None else (advice, self.authority)
        return (self.positions(rows) - origin) / _like(bound, rows)

    def _with(self, rows: Any, own: Any) -> Any:
        """Replaces the continuous columns. A row may go on past the action."""
        xp = rows.__array_namespace__()
        if self.size == self._width:
            return xp.concat([own, rows[..., self._width :]], axis=-1)
        action = xp.concat([own, rows[..., : self._width]], axis=-1)[..., self._order]
        return xp.concat([action, rows[..., self._width :]], axis=-1)


def _counts(actions: ActionSpace) -> list[int]:
    return [part.count for part in actions.parts]


def _like(vector: Any, rows: Any) -> Any:
    """Gives a vector as many axes as the rows have."""
    return vector[(None,) * (rows.ndim - 1)]


def _bound(name: str, given: tuple[float, ...] | None, rounding: np.ndarray) -> Any:
    if given is None:
        return None
    if len(given) not in (1, len(rounding)):
        raise TenonError(
            f"{name} has {len(given)} numbers, and the action has {len(rounding)} continuous "
            "elements. Give one number for all, or one for each."
        )
    if (10 * rounding > given).any():
        raise TenonError(
            f"{name} is too small beside the action's bounds, since actions are rounded to within "
            f"{rounding.max():.2g}. Raise it, or declare the action as a distance from its usual "
            "value."
        )
    return np.minimum(np.array(given) - rounding, np.finfo(np.float32).max).astype(np.float32)
