"""Converts action masks from every form that environments use to one flat row of booleans.

The row has an entry for each option of each discrete element, in the action's declared order.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief
from tenon.spaces import tree
from tenon.spaces.actions import ActionSpace
from tenon.spaces.alternatives import spread_mask
from tenon.spaces.leaves import MisfitError, each_row

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"


class MaskOrigin(Enum):
    OBSERVATION = "observation['action_mask']"
    INFO = "info['action_mask']"
    METHOD = "action_masks()"


def given_mask(
    origin: MaskOrigin | None, observation: Any, info: Any, method: Callable[[], Any], live: bool
) -> Any:
    """Returns the mask as the environment gave it. Only a final state (not `live`) may omit it."""
    if origin is MaskOrigin.OBSERVATION:
        return observation[MASK_KEY]
    if origin is MaskOrigin.METHOD:
        return method()
    present = bool(info) and MASK_KEY in info
    if present if origin is None else live and not present:
        fault = "came, but not from the first reset" if present else "is missing, but came before"
        raise TenonError(f"info['action_mask'] {fault}. Return it from reset and from every step.")
    return info[MASK_KEY] if present else None


class MaskReader:
    def __init__(self, actions: ActionSpace) -> None:
        self._actions = actions
        self.size = actions.mask_size
        self._sizes = {leaf.name: int(leaf.options.sum()) for leaf in actions.leaves}
        self._needed = {leaf.name: leaf.needs_a_mask for leaf in actions.leaves}
        self._options = {leaf.name: tuple(leaf.options.tolist()) for leaf in actions.leaves}
        options = np.concatenate([leaf.options for leaf in actions.leaves])
        options = options[options > 0]
        self._element_starts = np.cumsum(options) - options
        self._element_names = [
            leaf.name + (f"{list(map(int, index))}" if index else "")
            for leaf in actions.leaves
            for index, count in zip(np.ndindex(leaf.space.shape or ()), leaf.options, strict=True)
            if count
        ]

    def read(self, mask: Any) -> np.ndarray:
        if not self.size:
            raise TenonError(
                "An action mask came, but the action has no discrete element. Remove the mask."
            )
        if self._actions.has_alternatives:
            mask = spread_mask(self._actions.declared, mask)
        return self._read(self._actions.layout, mask, "action")

    def read_unless_over(self, mask: Any, live: bool) -> np.ndarray:
        """Reads a mask. If an episode's final state has none, every option counts as legal."""
        return np.ones(self.size, bool) if mask is None and not live else self.read(mask)

    def read_batch(self, masks: Any, size: int) -> np.ndarray:
        """Reads masks that are listed one by one, or batched in a dictionary or tuple of arrays."""
        try:
            rows = _rows(masks, size)
        except (TypeError, ValueError):
            raise TenonError(
                f"{size} observations need a mask each, but {brief(masks)} came."
            ) from None
        return np.array(each_row(self.read, rows))

    def wiring(self, space: tree.Space) -> tuple[np.ndarray, np.ndarray]:
        """Returns each option's entry in a mask from `space`, and the value that forbids it.

        The entries are found by reading test masks that spell each entry's index in binary, which
        works for every form of mask. An option that no entry can forbid has the value -1.
        """
        leaves = [leaf for _, leaf in tree.leaves(space, MASK_KEY)]
        ends = np.cumsum([math.prod(leaf.shape or ()) for leaf in leaves])

        def read(entries: np.ndarray) -> np.ndarray:
            parts = zip(np.split(entries, ends[:-1]), leaves, strict=True)
            return self.read(
                tree.join(space, (x.reshape(y.shape).astype(y.dtype) for x, y in parts))
            )

        numbers = np.arange(ends[-1])
        at_zero, at_one = read(0 * numbers), read(0 * numbers + 1)
        bits = range(len(numbers).bit_length())
        entries = np.sum([(read(numbers >> bit & 1) != at_zero) << bit for bit in bits], axis=0)
        return entries, np.select([~at_zero, ~at_one], [0, 1], -1)

    def require_a_legal_action(self, masks: np.ndarray, live: Any = True) -> None:
        """Checks that each mask allows an action, except in final states, where `live` is false."""
        stuck = ~np.logical_or.reduceat(masks, self._element_starts, axis=1)
        if stuck.any():
            for row, element in np.argwhere(stuck & np.reshape(live, (-1, 1))):
                raise MisfitError(
                    int(row),
                    f"The mask leaves {self._element_names[element]} no legal option. Allow at "
                    "least one, such as a pass, or end the episode there.",
                )

    def _read(self, space: tree.Space, mask: Any, name: str) -> np.ndarray:
        size = self._sizes.get(name)
        if size is None:
            size = sum(self._sizes[leaf] for leaf, _ in tree.leaves(space, name))
        if mask is None and name != "action":
            return np.ones(size, bool)
        inner = tree.children(space)
        if inner is not None and _is_by_component(mask, len(inner)):
            if isinstance(mask, Mapping):
                # A continuous component has nothing to mask, so it may be left out.
                mask = dict.fromkeys(self._unmaskable(inner, name)) | dict(mask)
            tree.check_container(space, mask, f"The mask of {name}")
            parts = [self._read(each, mask[key], f"{name}[{key!r}]") for key, each in inner.items()]
            return np.concatenate(parts)

        rows = list(_arrays(mask))
        options = self._options.get(name, ())
        needed = self.needed(space, name)
        if 1 < len(rows) == len(options) and tuple(map(len, rows)) != options and needed.all():
            raise TenonError(
                f"The mask of {name} needs rows of {', '.join(map(str, options))} entries, but "
                f"{brief(mask)} came."
            )
        entries = np.concatenate([np.zeros(0, bool), *rows])
        if entries.dtype.kind in "biuf":
            if entries.size == size and _holds_only(entries, 1):
                return entries.astype(bool)
            if entries.size == needed.sum() and _holds_only(entries, 1):
                whole = np.ones(size, bool)
                whole[needed] = entries
                return whole
            # Booleans are refused: True would likely mean "may be on", but Gymnasium's 1 forces it
            # on.
            if (
                isinstance(space, spaces.MultiBinary)
                and entries.dtype.kind != "b"
                and 2 * entries.size == size
                and _holds_only(entries, 2)
            ):
                return np.stack([entries != 1, entries != 0], axis=-1).ravel()
        raise TenonError(
            f"The mask of {name}, declared as {brief(space)}, needs {size} entries of 0 or 1, one "
            f"for each option, but {brief(mask)} came."
        )

    def needed(self, space: tree.Space, name: str) -> np.ndarray:
        """Returns which options of this part of the action a mask must cover."""
        if name not in self._needed:
            own = (self._needed[leaf] for leaf, _ in tree.leaves(space, name))
            self._needed[name] = np.concatenate([np.zeros(0, bool), *own])
        return self._needed[name]

    def _unmaskable(self, inner: Mapping[Any, tree.Space], name: str) -> Iterator[Any]:
        for key, child in inner.items():
            if not self.needed(child, f"{name}[{key!r}]").any():
                yield key


def _rows(masks: Any, size: int) -> list[Any]:
    if isinstance(masks, Mapping):
        rows = _rows(tuple(masks.values()), size)
        return [dict(zip(masks, row, strict=True)) for row in rows]
    if isinstance(masks, tuple):
        return list(zip(*(_rows(component, size) for component in masks), strict=True))
    if len(masks) != size:
        raise ValueError(size)
    return list(masks)


def _is_by_component(mask: Any, components: int) -> bool:
    if isinstance(mask, tuple | list):
        return len(mask) == components and not all(np.isscalar(entry) for entry in mask)
    return isinstance(mask, Mapping)


def _arrays(mask: Any, depth: int = 0) -> Iterator[np.ndarray]:
    """Yields the flat arrays in nested lists or tuples, whose rows may differ in length."""
    nested = isinstance(mask, tuple | list) and not all(np.isscalar(entry) for entry in mask)
    if nested and depth < tree.MAX_DEPTH:
        for entry in mask:
            yield from _arrays(entry, depth + 1)
    else:
        yield np.array([None]) if nested else np.ravel(mask)


def _holds_only(entries: np.ndarray, most: int) -> bool:
    return entries.dtype.kind == "b" or bool(
        ((entries == 0) | (entries == 1) | (entries == most)).all()
    )
