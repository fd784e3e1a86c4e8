"""Expresses a budget in terms of the action row, and checks that the budget can be kept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tenon.errors import TenonError, brief, nearest
from tenon.settings.budget import Budget
from tenon.spaces import tree
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.leaves import Choices, Leaf, MisfitError, Observation
from tenon.spaces.observations import ObservationSpace

# The rounding error of a float32 sum, as a fraction of the summed magnitudes of its terms.
_ROUNDING = 1e-6
_LOGGED_ROUNDING = 5e-3


@dataclass(frozen=True)
class Loads:
    """The linear map from an action row to its *load*, the amount of the budget that it uses."""

    base: float
    """The load of a row of zeros."""
    slopes: tuple[float, ...]
    options: tuple[int, ...]
    """Each column's option count. A continuous column has 0, and lies in [-1, 1] if weighted."""
    mask_starts: tuple[int, ...]
    size: float
    """The largest possible sum of the magnitudes of the load's terms."""
    exact: bool

    @classmethod
    def of(cls, budget: Budget, actions: ActionSpace) -> Self:
        if actions.has_alternatives:
            raise TenonError("A budget can't apply to a OneOf. Declare the action as a Dict.")
        base, size, slopes, options, starts = 0.0, 0.0, list[float](), list[int](), list[int]()
        by_leaf = _by_leaf(actions.declared, budget.weights, "action")
        for leaf, weights in zip(actions.leaves, by_leaf, strict=True):
            values = np.ravel(tree.bounds(leaf.space)[0]).astype(float)
            for part in leaf.parts:
                own, is_a_choice = weights[part.elements], isinstance(part, Choice)
                if own.any():
                    _require_weighable(leaf.name, part, np.dtype(leaf.space.dtype), budget.exact)
                    ends = part.values(np.array([[0.0], [1.0]]))
                    size += float(np.abs(own) @ np.maximum(np.abs(part.low), np.abs(part.high)))
                else:
                    ends = np.zeros((2, part.count))
                values[part.elements] = ends[0]
                slopes += (own * (ends[1] - ends[0])).tolist()
                options += [getattr(part, "options", 0)] * part.count
                starts += part.mask_columns[:, 0].tolist() if is_a_choice else [0] * part.count  # type: ignore[attr-defined]
            base += float(weights @ values)
        if not any(slopes):
            raise TenonError("The budget's weights are 0 for all that can be chosen. Set some.")
        return cls(base, tuple(slopes), tuple(options), tuple(starts), size, budget.exact)

    @cached_property
    def choices(self) -> np.ndarray:
        """The indices of the columns that are discrete choices."""
        return np.flatnonzero(self.options)

    @cached_property
    def of_options(self) -> np.ndarray:
        """The load of each option, `[choice, option]`, padded to one length."""
        return np.outer(np.take(self.slopes, self.choices), np.arange(max(self.options)))

    @cached_property
    def reaches(self) -> np.ndarray:
        """How far each continuous column can move the load either way. It is 0 for a choice."""
        return np.abs(self.slopes) * np.equal(self.options, 0)

    @cached_property
    def tolerance(self) -> float:
        """The rounding allowed for choices, so that 3 * 0.1 fits in 0.3. Integers need none."""
        numbers = [self.base, *np.take(self.slopes, self.choices)]
        is_whole = all(float(x).is_integer() for x in numbers) and not self.reaches.any()
        return 0.0 if is_whole else _ROUNDING * self.size

    @property
    def margin(self) -> float:
        """The capacity that continuous elements leave unused, so that rounding can't exceed it."""
        return 0.0 if self.exact else _ROUNDING * self.size

    def least(self, masks: np.ndarray | None) -> Any:
        """Returns the load of the lightest action that each mask allows."""
        exists = np.arange(max(self.options)) < np.take(self.options, self.choices)[:, None]
        places = np.take(self.mask_starts, self.choices)[:, None] + np.arange(max(self.options))
        legal = exists if masks is None else exists & masks[:, places * exists]
        lightest = np.where(legal, self.of_options, np.inf).min(-1, initial=np.inf)
        return self.base - self.reaches.sum() + lightest.sum(-1)


def _require_weighable(name: str, part: Any, dtype: np.dtype[Any], exact: bool) -> None:
    if not isinstance(part, Choice | Bounded):
        raise TenonError(f"{name} has a weight in the budget and no bounds. Give it both bounds.")
    if isinstance(part, Bounded) and dtype.kind != "f":
        raise TenonError(
            f"{name} is learnt as a continuous value and then rounded, which could exceed the "
            "budget. Give it at most 1,024 values, and leave ordinal on."
        )
    if isinstance(part, Choice) and exact:
        raise TenonError(
            f"An exact budget is for continuous actions, and {name} is a choice. Leave one element "
            "out of the action, and give it what the others leave."
        )


def _by_leaf(space: tree.Space, weights: Any, name: str) -> Iterator[np.ndarray]:
    if (inner := tree.children(space)) is None:
        try:
            yield np.broadcast_to(np.array(weights, float), space.shape or ()).ravel()
        except (ValueError, TypeError):
            raise TenonError(
                f"The budget's weights for {name} are {brief(weights)}. Give one number, or an "
                f"array of the shape {space.shape}."
            ) from None
        return
    if isinstance(weights, list) and len(weights) == len(inner):
        weights = dict(enumerate(weights))
    if not isinstance(weights, Mapping):
        if isinstance(weights, list):
            raise TenonError(
                f"The budget's weights for {name} need an entry for each of {[*inner]}."
            )
        weights = dict.fromkeys(inner, weights)
    # Keys are compared as strings, since a settings file has no other kind.
    keys, weights = list(map(str, inner)), {str(key): each for key, each in weights.items()}
    for key in (key for key in weights if key not in keys):
        raise TenonError(
            f"The budget has weights for {name}[{key!r}], which isn't there.{nearest(key, keys)} "
            f"Give a mapping with keys among: {', '.join(keys)}."
        )
    for key, child in inner.items():
        yield from _by_leaf(child, weights.get(str(key), 0.0), f"{name}[{key!r}]")


@dataclass(frozen=True)
class Capacity:
    """A budget's capacity, which is either a constant or read from a leaf of the observation."""

    offset: float
    """The constant capacity, or the amount to add to the leaf's stored value."""
    leaf: int | None = None

    @classmethod
    def of(cls, budget: Budget, space: ObservationSpace) -> Self:
        if not isinstance(key := budget.capacity, str):
            return cls(key)
        names = {f"{space.name}[{x!r}]": str(x) for x in tree.children(space.declared) or ()}
        found: dict[str, Leaf] = {names[x.name]: x for x in space.leaves if x.name in names}
        if key not in found or found[key].size != 1 or tree.varies(found[key].space):
            raise TenonError(
                f"The budget's capacity is {brief(key)}, and the policy sees no such key that "
                f"holds one number.{nearest(key, found.keys() - {key})} Give a number, or one of: "
                f"{', '.join(x for x, leaf in found.items() if leaf.size == 1) or 'none'}."
            )
        leaf = found[key]
        offset = tree.bounds(leaf.space)[0].item() if isinstance(leaf, Choices) else 0
        return cls(float(offset), space.leaves.index(leaf))

    def read(self, observation: Observation) -> Any:
        """Returns each row's capacity, from NumPy or JAX arrays. A stack's newest frame is used."""
        if self.leaf is None:
            return self.offset + np.zeros(len(observation[0]), np.float32)
        batch = observation[self.leaf]
        return self.offset + batch.reshape(len(batch), np.prod(batch.shape[1:], dtype=int))[:, -1]


def require_room(loads: Loads, capacities: np.ndarray, masks: np.ndarray | None, live: Any) -> None:
    least = np.broadcast_to(loads.least(masks), capacities.shape)
    most = loads.base + loads.reaches.sum() if loads.exact else np.inf
    fits = (least <= capacities + loads.tolerance / 2) & (capacities <= most + loads.tolerance)
    for row in np.flatnonzero(~fits & live).tolist():
        allowed = "action" if masks is None else "action that the mask allows"
        fault = (
            f"the lightest {allowed} takes {least[row]:g}"
            if least[row] > capacities[row]
            else f"it is to be met exactly, and the heaviest action takes {most:g}"
        )
        raise MisfitError(
            row,
            f"The budget allows no action: the capacity is {capacities[row]:g}, and {fault}. Allow "
            "one that fits, or end the episode there.",
        )


def require_within(loads: Loads, capacities: np.ndarray, rows: np.ndarray) -> None:
    """Checks that actions from outside the policy, such as logged ones, are within the budget."""
    taken = loads.base + rows.astype(float) @ np.array(loads.slopes)
    # Logged continuous actions are often rounded, and a policy's own are mapped into the budget.
    slack = _LOGGED_ROUNDING * loads.size if loads.reaches.any() else max(loads.tolerance, 1e-9)
    gaps = np.abs(taken - capacities) if loads.exact else taken - capacities
    for row in np.flatnonzero(gaps > slack).tolist():
        raise MisfitError(
            row,
            f"The action takes {taken[row]:g} of a budget of {capacities[row]:g}, so no policy "
            "could have chosen it. Mend it, or the budget.",
        )
