"""Turns a policy's choice into the action that is applied, under a rate limit or a baseline.

The policy still chooses a number from -1 to 1 for each continuous element. Under `max_change` that
is the element's move, as a share of the limit. With a baseline it is a correction, as a share of
the authority, which the applied one follows with a lag. Every method takes NumPy or JAX arrays.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief, nearest
from tenon.settings.control import Bounds, Control
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.given import ActionReader
from tenon.spaces.readings import elements_by_name

# An action is rounded several times on its way out, so each bound is tightened by this many units
# in the last place.
_ROUNDINGS = 8
_APPROACH = 0.25
"""The share of the way to the chosen correction that each step goes. It smooths noise and jumps."""


class Actuators:
    """The continuous elements of an action. Their *positions* are in the action's own units."""

    def __init__(self, reader: ActionReader, control: Control, asked_by: str) -> None:
        actions = reader.actions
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
        firsts = dict(
            zip(actions.leaves, np.cumsum([0, *(x.size for x in reader.leaves)]), strict=False)
        )
        self._elements = np.concatenate([firsts[leaf] + part.elements for leaf, part in own])
        self._places = elements_by_name(reader.leaves, "action")
        self._has_keys = len(own) > 1 and isinstance(actions.declared, spaces.Dict)
        self.step = _tightened("max_change", self.each("max_change", control.max_change), rounding)
        self.authority = _tightened(
            "authority", self.each("authority", control.authority), rounding
        )

    @property
    def names(self) -> list[str]:
        """What to call each element."""
        names = {place: name for name, own in self._places.items() for place in own}
        return [names.get(place, "action") for place in self._elements.tolist()]

    def each(self, option: str, given: Bounds | None) -> Any:
        """Returns the amount that was given for each element, or None."""
        if isinstance(given, dict):
            amounts = dict[int, float]()
            for name, own in given.items():
                if len(own) not in (1, len(places := self._places.get(name, []))) or not places:
                    raise TenonError(
                        f"{option} has {len(own)} for {brief(name)}, which has {len(places)} "
                        f"elements.{nearest(name, self._places)} Give one number for each of: "
                        f"{', '.join(self.names)}."
                    )
                amounts |= zip(places, np.broadcast_to(own, len(places)), strict=True)
            if amounts.keys() != set(self._elements.tolist()):
                raise TenonError(
                    f"{option} needs a number for just these: {', '.join(self.names)}."
                )
            return np.array([amounts[place] for place in self._elements.tolist()])
        if given is not None and len(given) > 1 and self._has_keys:
            raise TenonError(
                f"{option} is a list, and a Dict may order its keys otherwise than you wrote them. "
                f"Give a mapping, with a number for each of: {', '.join(self.names)}."
            )
        if given is not None and len(given) not in (1, self.size):
            raise TenonError(
                f"{option} has {len(given)} numbers, and the action has {self.size} continuous "
                "elements. Give one number for all, or one for each."
            )
        return None if given is None else np.broadcast_to(given, self.size)

    def positions(self, rows: Any) -> Any:
        """Returns the positions in action rows."""
        values = _like(self.centre, rows) + _like(self._radius, rows) * rows[..., self._columns]
        return values.clip(_like(self.low, rows), _like(self.high, rows))

    def rows(self, positions: Any) -> Any:
        """Returns the continuous columns of the action rows with these positions."""
        return (positions - _like(self.centre, positions)) / _like(self._radius, positions)

    def corrected(self, rows: Any, before: Any) -> Any:
        """Returns the correction that follows `before`, given the choices in the rows."""
        wanted = _like(self.authority, rows) * rows[..., self._columns].clip(-1, 1)
        return self._within_authority(before + _APPROACH * (wanted - before))

    def applied(self, rows: Any, last: Any, target: Any) -> tuple[Any, Any]:
        """Returns the rows with the applied action in place of the choice, and its positions.

        `last` holds the positions before. With a baseline, `target` holds its corrected action,
        which `max_change` may keep out of reach.
        """
        if self.step is None and target is None:
            return rows, self.positions(rows)
        xp, step = rows.__array_namespace__(), None if self.step is None else _like(self.step, rows)
        if target is None:
            target = last + step * rows[..., self._columns].clip(-1, 1)
        elif step is not None:
            target = xp.clip(target, last - step, last + step)
        positions = xp.clip(target, _like(self.low, rows), _like(self.high, rows))
        return self._with(rows, self.rows(positions)), positions

    def moves(self, rows: Any, last: Any) -> Any:
        """Returns the choices that move from `last` to the rows' actions, which may pass ±1."""
        return (self.positions(rows) - last) / _like(self.step, rows)

    def corrections(self, before: Any, after: Any) -> Any:
        """Returns the choices that lead from one correction to the next, which may pass ±1."""
        return (before + (after - before) / _APPROACH) / _like(self.authority, before)

    def correction_in(self, rows: Any, advice: Any) -> Any:
        """Returns the correction that comes nearest to giving the rows' actions."""
        return self._within_authority(self.positions(rows) - advice)

    def chosen(self, rows: Any, choices: Any) -> Any:
        """Returns the rows with the nearest possible choices in place of the applied actions."""
        return self._with(rows, choices.clip(-1, 1))

    def _within_authority(self, correction: Any) -> Any:
        most = _like(self.authority, correction)
        return correction.__array_namespace__().clip(correction, -most, most)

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


def _tightened(name: str, given: np.ndarray | None, rounding: np.ndarray) -> Any:
    if given is None:
        return None
    if (10 * rounding > given).any():
        raise TenonError(
            f"{name} is too small beside the action's bounds, since actions are rounded to within "
            f"{rounding.max():.2g}. Raise it, or declare the action as a distance from its usual "
            "value."
        )
    return np.minimum(given - rounding, np.finfo(np.float32).max).astype(np.float32)
