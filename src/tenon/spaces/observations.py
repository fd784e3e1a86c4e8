"""Converts an environment's observations to one checked array for each leaf."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError
from tenon.settings.algorithm import ImageLayout
from tenon.spaces import tree, varying
from tenon.spaces.leaves import (
    MASK_LEAF,
    Choices,
    Flags,
    Image,
    Leaf,
    MaskEntries,
    Numbers,
    Observation,
)


class ObservationSpace:
    def __init__(
        self,
        space: tree.Space,
        images: dict[str, ImageLayout],
        name: str = "observation",
        limits: varying.Limits | None = None,
    ) -> None:
        """Builds the leaves. Without `limits`, leaves whose size varies are not read."""
        self.declared, self.name = space, name
        self.leaves = tuple(_leaf(*named, images, limits) for named in tree.leaves(space, name))
        if not any(leaf.size for leaf in self.leaves):
            raise TenonError("The observation space is empty. If nothing is seen, use Discrete(1).")
        self._nested = tree.children(space) is not None

    def only(self, part: tree.Space) -> Self:
        """Returns this Dict space restricted to the keys of `part`. The leaf objects are shared."""
        names, fewer = dict(tree.leaves(part, self.name)), copy.copy(self)
        fewer.declared = part
        fewer.leaves = tuple(leaf for leaf in self.leaves if leaf.name in names)
        return fewer

    def copy(self, raw: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """Copies each leaf's array and checks its shape. `stack` later checks values in bulk."""
        if not self._nested:
            return [self.leaves[0].copy(raw, batch)]
        values = tree.split(self.declared, raw, self.name)
        return [leaf.copy(value, batch) for leaf, value in zip(self.leaves, values, strict=True)]

    def blank(self) -> Any:
        """Returns a placeholder raw observation, for when the environment has none."""
        return tree.join(self.declared, (leaf.blank() for leaf in self.leaves))

    def stack(self, copies: Sequence[list[np.ndarray]]) -> Observation:
        return self.convert(map(np.array, zip(*copies, strict=True)))

    def read(self, raw: Any) -> Observation:
        """Checks and converts one observation, and returns it as a batch of one."""
        return self.convert([array[None] for array in self.copy(raw)])

    def read_batch(self, raw: Any, size: int) -> Observation:
        """Reads a vector environment's batch of observations, which has one array for each leaf."""
        return self.convert(self.copy(raw, (size,)))

    def raw(self, observation: Observation) -> Any:
        """Converts a batch back to the environment's values. It inverts `read_batch`."""
        pairs = zip(self.leaves, observation, strict=True)
        return tree.join(self.declared, (leaf.raw(batch) for leaf, batch in pairs))

    def member(self, observation: Observation, row: int) -> Any:
        """Returns one row of a batch, as an environment would give it."""
        pairs = zip(self.leaves, observation, strict=True)
        return tree.join(self.declared, (leaf.member(batch[row]) for leaf, batch in pairs))

    def batch_size(self, raw: Any) -> int | None:
        """Returns the number of observations in `raw`, or None if it is a single, unbatched one."""
        pairs = list(zip(self.leaves, tree.split(self.declared, raw, self.name), strict=True))
        for leaf, value in pairs:
            if not isinstance(leaf, varying.Varying):
                shape = leaf.as_array(value).shape
                return shape[0] if len(shape) > len(leaf.shape) else None
        return leaf.batch_size(value)  # type: ignore[attr-defined]

    def presented(self, observation: Observation) -> Any:
        """Returns the normalized leaves, nested like the declared space."""
        pairs = zip(self.leaves, observation, strict=True)
        return tree.join(self.declared, (leaf.presented(values) for leaf, values in pairs))

    def convert(self, batches: Iterable[np.ndarray]) -> Observation:
        return tuple([leaf.convert(rows) for leaf, rows in zip(self.leaves, batches, strict=True)])


def _leaf(
    name: str, space: tree.Space, images: dict[str, ImageLayout], limits: varying.Limits | None
) -> Leaf:
    if tree.varies(space):
        return varying.Unread(name, space) if limits is None else _varying(name, space, limits)
    if name in images:
        return Image(name, space, images[name])
    if name.startswith(MASK_LEAF):
        return MaskEntries(name, space)
    if tree.is_binary(space):
        return Flags(name, space)
    return Choices(name, space) if tree.is_discrete(space) else Numbers(name, space)


def _varying(name: str, space: tree.Space, limits: varying.Limits) -> Leaf:
    members = [
        ObservationSpace(inner, {}, name + suffix, limits)
        for suffix, inner in tree.members(space).items()
    ]
    if isinstance(space, spaces.Sequence):
        return varying.Elements(name, space, members[0], limits)
    if isinstance(space, spaces.Graph):
        ends = spaces.MultiDiscrete([limits.elements] * 2)
        links = ObservationSpace(ends, {}, f"{name}.edge_links")
        return varying.Graph(name, space, [members[0], links, *members[1:]], limits)
    if isinstance(space, spaces.OneOf):
        return varying.Alternatives(name, space, members)
    return varying.Text(name, space, limits)
