"""Selects the part of an observation that the policy sees, when some keys are critic-only."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief, nearest
from tenon.spaces import tree
from tenon.spaces.leaves import Observation, each_row
from tenon.spaces.observations import ObservationSpace


class ActorInputs:
    """A reader of observations with or without the critic-only keys, which acting doesn't need."""

    def __init__(self, whole: ObservationSpace, hidden_keys: Sequence[str]) -> None:
        self._whole, self.hidden_keys = whole, hidden_keys
        self.space = whole.only(_visible(whole.declared, hidden_keys)) if hidden_keys else whole
        self.sees = tuple(leaf in self.space.leaves for leaf in whole.leaves)
        """For each leaf of the whole observation, whether the policy sees it."""

    def batch_size(self, raw: Any) -> int | None:
        return self.space.batch_size(self._seen(raw))

    def is_a_list(self, raw: Any) -> bool:
        """Returns whether `raw` is clearly a list of observations: of dicts, or empty."""
        if isinstance(self.space.declared, spaces.Dict):
            return isinstance(raw, list | tuple) and all(isinstance(x, Mapping) for x in raw[:1])
        is_empty = raw == [] if isinstance(raw, list) else getattr(raw, "shape", None) == (0,)
        return is_empty and not tree.varies(self.space.declared)

    def read_list(self, raw: Sequence[Any]) -> Observation:
        copies = each_row(lambda each: self.space.copy(self._seen(each)), raw)
        return self._completed(self.space.stack(copies))

    def read(self, raw: Any) -> Observation:
        return self._completed(self.space.read(self._seen(raw)))

    def read_batch(self, raw: Any, size: int) -> Observation:
        return self._completed(self.space.read_batch(self._seen(raw), size))

    def _seen(self, raw: Any) -> Any:
        if not (self.hidden_keys and isinstance(raw, Mapping)):
            return raw
        return {key: value for key, value in raw.items() if str(key) not in self.hidden_keys}

    def _completed(self, seen: Observation) -> Observation:
        return completed(seen, self.space, self._whole) if self.hidden_keys else seen


def completed(seen: Observation, part: ObservationSpace, whole: ObservationSpace) -> Observation:
    """Returns the whole observation, with zeros for the leaves that `part` lacks."""
    given, rows = iter(seen), len(seen[0])
    return tuple(
        next(given) if leaf in part.leaves else np.zeros((rows, *leaf.shape), leaf.host_dtype)
        for leaf in whole.leaves
    )


def _visible(space: tree.Space, hidden_keys: Sequence[str]) -> tree.Space:
    if not isinstance(space, spaces.Dict):
        raise TenonError("critic_only names keys, and the observation is no Dict. Leave it out.")
    keys = list(map(str, space))
    for key in (key for key in hidden_keys if key not in keys):
        raise TenonError(
            f"critic_only names {brief(key)}, which is no key of the observation."
            f"{nearest(key, keys)} The keys are: {', '.join(keys)}."
        )
    if set(keys) == set(hidden_keys):
        raise TenonError("critic_only names every key, so the policy would see nothing. Keep one.")
    return spaces.Dict([(key, each) for key, each in space.items() if str(key) not in hidden_keys])
