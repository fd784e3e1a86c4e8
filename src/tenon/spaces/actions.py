"""Converts the policy's row of numbers into a member of the environment's action space.

Inside Tenon an action is one float32 row. Each leaf's elements are grouped by kind into *parts*,
and each part owns a slice of the row. Choices count from 0, and bounded values lie in [-1, 1].
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief
from tenon.spaces import alternatives, tree

MAX_INTEGER_CHOICES = 64
"""An integer Box element with more values than this is treated as continuous, and rounded."""

MAX_ORDINAL_CHOICES = 1024
"""The same limit when `ordinal` is on, unless the leaf has too many options in total."""
_MOST_ORDINAL_OPTIONS = 2**14
# With fewer values than this, a critic's gradient says little about which value is better.
_FEW_VALUES = 16

MAX_CHOICES = 2**20
_MOST_LISTED = 1024


@dataclass(frozen=True, eq=False)
class Part:
    """Elements of one leaf that share a kind of distribution."""

    elements: np.ndarray
    """The elements' positions in the flattened leaf."""
    low: np.ndarray
    high: np.ndarray

    @property
    def count(self) -> int:
        return len(self.elements)

    def values(self, inner: np.ndarray) -> np.ndarray:
        """Converts this part's slice of a batch of rows to the environment's values."""
        raise NotImplementedError

    def inner(self, values: np.ndarray) -> np.ndarray:
        """Converts the environment's values to this part's slice of rows, inverting `values`."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.count} {type(self).__name__.lower()}"


@dataclass(frozen=True, eq=False)
class Choice(Part):
    mask_columns: np.ndarray
    """`[count, options]`: each option's index in the flat mask of the whole action."""

    @property
    def options(self) -> int:
        return self.mask_columns.shape[1]

    def values(self, inner: np.ndarray) -> np.ndarray:
        return inner.astype(np.int64) + self.low

    def inner(self, values: np.ndarray) -> np.ndarray:
        return values - self.low

    def __str__(self) -> str:
        return f"{self.count} x {self.options} options"


class Switch(Choice):
    """A choice between off and on."""


class Ordinal(Choice):
    """An integer quantity, whose neighbouring values have similar effects."""


class Bounded(Part):
    def __init__(self, elements: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(elements, low, high)
        self._centre, self._radius = (low + high) / 2, (high - low) / 2

    def values(self, inner: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self._centre + self._radius * inner, self.low), self.high)

    def inner(self, values: np.ndarray) -> np.ndarray:
        return (values - self._centre) / self._radius


class Unbounded(Part):
    """Elements with at most one bound, which a softplus keeps them from crossing."""

    def values(self, inner: np.ndarray) -> np.ndarray:
        wide = inner.astype(np.float64)
        values = np.where(np.isfinite(self.low), self.low + np.logaddexp(0, wide), wide)
        return np.where(np.isfinite(self.high), self.high - np.logaddexp(0, -wide), values)

    def inner(self, values: np.ndarray) -> np.ndarray:
        # A softplus never reaches its bound, so a value on the bound is moved just inside it.
        distance = np.maximum(np.minimum(values - self.low, self.high - values), 1e-4)
        unbent = distance + np.log(-np.expm1(-distance))
        sides = [np.isfinite(self.low), np.isfinite(self.high)]
        return np.select(sides, [unbent, -unbent], values)


def has_many_whole_numbers(space: tree.Space) -> bool:
    """Returns whether any integer Box element has enough values for their order to help."""
    leaves = tree.leaves(alternatives.spread(space), "action")
    bounds = (tree.bounds(leaf) for _, leaf in leaves if tree.is_whole_numbers(leaf))
    return any((high.astype(float) - low >= _FEW_VALUES).any() for low, high in bounds)


class ActionLeaf:
    def __init__(self, name: str, space: tree.Space, mask_start: int, ordinal: bool) -> None:
        self.name = name
        self.space = space
        self._shape = space.shape or ()
        self._dtype: np.dtype[Any] = np.dtype(space.dtype)
        self._low, self._high = (np.ravel(bound) for bound in tree.bounds(space))
        self._scalar = isinstance(space, spaces.Discrete)

        low = np.where(tree.is_limit(self._low), self._low.astype(float), -np.inf)
        high = np.where(tree.is_limit(self._high), self._high.astype(float), np.inf)
        narrow = chosen = np.ones(low.shape, bool)
        self._is_ordinal = ordinal and tree.is_whole_numbers(space)
        if isinstance(space, spaces.Box):
            narrow = chosen = (high - low < MAX_INTEGER_CHOICES) & (self._dtype.kind != "f")
            wide = high - low < MAX_ORDINAL_CHOICES
            if self._is_ordinal and (high - low + 1)[wide].sum() <= _MOST_ORDINAL_OPTIONS:
                chosen = wide
        self.options: np.ndarray = np.zeros(low.shape, np.int64)
        """How many options each element has; 0 for a continuous one."""
        self.options[chosen] = self._high[chosen].astype(np.int64) - self._low[chosen] + 1
        if self.options.sum(dtype=float) > MAX_CHOICES:
            raise TenonError(
                f"{name} has more than {MAX_CHOICES:,} options. Split it into a MultiDiscrete of "
                "smaller choices, or declare a Box."
            )
        self.needs_a_mask = np.repeat(narrow, self.options)
        """Whether a mask must cover each option. It may omit those that only `ordinal` adds."""
        self.parts = [*self._choices(mask_start), *self._continuous(low, high, ~chosen)]
        self.width = sum(part.count for part in self.parts)
        self._rounds = self._dtype.kind != "f" and not chosen.all()
        self._uniform = len(self.parts) == 1 and self.width == low.size
        self._clips = any(isinstance(part, Unbounded) for part in self.parts)
        # Discrete actions are the most common, and are quicker to look up than to compute.
        self._listed: list[Any] | None = None
        if isinstance(space, spaces.Discrete) and space.n <= _MOST_LISTED:
            self._listed = list(self.batch(np.arange(space.n)[:, None]))

    def _choices(self, mask_start: int) -> Iterator[Part]:
        starts = mask_start + np.cumsum(self.options) - self.options
        for options in np.unique(self.options[self.options > 0]):
            (elements,) = np.nonzero(self.options == options)
            low = self._low[elements].astype(np.int64)
            kind = Switch if options == 2 and tree.is_binary(self.space) else Choice
            kind = Ordinal if self._is_ordinal and options > 2 else kind
            yield kind(
                elements, low, low + options - 1, starts[elements, None] + np.arange(options)
            )

    def _continuous(self, low: np.ndarray, high: np.ndarray, real: np.ndarray) -> Iterator[Part]:
        moves = real & (self._low < self._high)
        bounded = np.isfinite(low) & np.isfinite(high)
        for kind, members in ((Bounded, moves & bounded), (Unbounded, moves & ~bounded)):
            if members.any():
                yield kind(np.flatnonzero(members), low[members], high[members])

    def batch(self, inner: np.ndarray) -> np.ndarray:
        """Converts the leaf's slice of rows to a new array `[rows, *shape]` in its own dtype."""
        if self._uniform:
            flat = self._cast(self.parts[0], inner)
        else:
            # An element that no part covers has low == high.
            flat = np.tile(self._low, (len(inner), 1))
            start = 0
            for part in self.parts:
                flat[:, part.elements] = self._cast(part, inner[:, start : start + part.count])
                start += part.count
        return flat.reshape(len(inner), *self._shape)

    def members(self, inner: np.ndarray) -> Sequence[Any]:
        if self._listed is not None:
            return [self._listed[int(option)] for option in inner[:, 0].tolist()]
        batch = self.batch(inner)
        if self._shape or self._scalar:
            return list(batch)
        return [np.array(value) for value in batch]

    def _cast(self, part: Part, inner: np.ndarray) -> np.ndarray:
        values = part.values(inner)
        if self._clips and isinstance(part, Unbounded):
            # The dtype has limits even where the space has none. 2**62 fits any wide one.
            limits = (np.finfo if self._dtype.kind == "f" else np.iinfo)(self._dtype)
            least, most = max(float(limits.min), -(2.0**62)), min(float(limits.max), 2.0**62)
            low, high = (bound[part.elements].astype(float) for bound in (self._low, self._high))
            values = np.clip(values, np.maximum(low, least), np.minimum(high, most))
        if self._rounds and not isinstance(part, Choice):
            values = np.rint(values)
        return values.astype(self._dtype, copy=False)


class ActionSpace:
    loads: Any = None
    """The `Loads` that say how much of the budget each column uses, or None without a budget."""
    items: Any = None
    """The `Items` that say which item each part refers to, or None without the setting `items`."""
    rescalings: Sequence[Mapping[str, np.ndarray]] = ()
    """The rescalings from earlier action bounds. See `Carried.rescalings`."""

    def __init__(self, space: tree.Space, ordinal: bool = False) -> None:
        self.declared = space
        self.has_alternatives = any(tree.varies(leaf) for _, leaf in tree.leaves(space, "action"))
        self.layout = alternatives.spread(space) if self.has_alternatives else space
        """The space that `leaves` describes: the declared one, with each OneOf as a Dict."""
        self.leaves: list[ActionLeaf] = []
        self._stretches: list[tuple[ActionLeaf, slice]] = []
        self.width = self.mask_size = 0
        for name, declared in tree.leaves(self.layout, "action"):
            if tree.varies(declared):
                raise TenonError(
                    f"{name} is declared as {brief(declared)}, whose size varies. A policy chooses "
                    "a fixed number of values at once, and can't say how many there are to be. "
                    "Declare a MultiDiscrete or Box of the largest size, or add one element a step."
                )
            leaf = ActionLeaf(name, declared, self.mask_size, ordinal)
            self.leaves.append(leaf)
            self._stretches.append((leaf, slice(self.width, self.width + leaf.width)))
            self.width += leaf.width
            self.mask_size += int(leaf.options.sum())
        self.parts = [part for leaf in self.leaves for part in leaf.parts]
        if not self.parts:
            raise TenonError(
                f"The action space {space} leaves nothing to choose. Give an element a range."
            )
        columns = {leaf.name: stretch.start for leaf, stretch in self._stretches}
        self.conditions: tuple[alternatives.Condition, ...] = tuple(
            tuple((columns[index], option) for index, option in above)
            for leaf, above in zip(
                self.leaves, alternatives.choices_above(space, "action"), strict=True
            )
            for _ in leaf.parts
        )
        """For each part, the OneOf alternatives that must be chosen for the part to be used."""
        self.is_nested = tree.children(self.layout) is not None
        self.has_discrete, self.has_ordinal, self.has_bounded, self.has_unbounded = (
            any(isinstance(part, kind) for part in self.parts)
            for kind in (Choice, Ordinal, Bounded, Unbounded)
        )
        self.has_continuous = self.has_bounded or self.has_unbounded
        self.continuous_count = sum(x.count for x in self.parts if not isinstance(x, Choice))

    def members(self, rows: np.ndarray) -> Sequence[Any]:
        """Returns one member of the space for each row. None of them shares memory with `rows`."""
        if not self.is_nested:
            return self.leaves[0].members(rows)
        columns = [leaf.members(rows[:, stretch]) for leaf, stretch in self._stretches]
        return [self.joined(iter(values)) for values in zip(*columns, strict=True)]

    def continuous(self, rows: np.ndarray) -> np.ndarray:
        """Returns the values of the continuous elements in these rows, in their own units."""
        columns = [np.zeros((len(rows), 0))]
        for leaf, stretch in self._stretches:
            flat = leaf.batch(rows[:, stretch]).reshape(len(rows), leaf.options.size)
            columns += [flat[:, x.elements] for x in leaf.parts if not isinstance(x, Choice)]
        return np.hstack(columns)

    def joined(self, values: Iterator[Any]) -> Any:
        """Builds a member of the space from one value per leaf."""
        member = tree.join(self.layout, values)
        return alternatives.chosen(self.declared, member) if self.has_alternatives else member

    def split(self, member: Any) -> list[Any]:
        """Splits a member of the space into one value per leaf. It inverts `joined`."""
        if self.has_alternatives:
            member = alternatives.spread_member(self.declared, member, "action")
        return tree.split(self.layout, member, "action")

    def batch(self, rows: np.ndarray) -> Any:
        """Converts rows to a vector environment's batch of actions, with one array per leaf."""
        if self.has_alternatives:
            return alternatives.batched(self.declared, list(self.members(rows)))
        batches = (leaf.batch(rows[:, stretch]) for leaf, stretch in self._stretches)
        return tree.join(self.declared, batches)
