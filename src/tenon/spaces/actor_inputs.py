"""What a policy sees of an observation, where some keys are for its critic alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, brief, nearest
from tenon.spaces import tree
from tenon.spaces.leaves import Observation
from tenon.spaces.observations import ObservationSpace


class ActorInputs:
    """It reads observations with or without the hidden keys, which acting has no use for."""

    def __init__(self, whole: ObservationSpace, hidden_keys: Sequence[str]) -> None:
        self._whole, self._hidden_keys = whole, hidden_keys
        self.space = whole.only(_visible(whole.declared, hidden_keys)) if hidden_keys else whole
        self.sees = tuple(leaf in self.space.leaves for leaf in whole.leaves)
        """For each leaf of the whole observation."""

    def batch_size(self, raw: Any) -> int | None:
        return self.space.batch_size(self._seen(raw))

    def read(self, raw: Any) -> Observation:
        return self._completed(self.space.read(self._seen(raw)))

    def read_batch(self, raw: Any, size: int) -> Observation:
        return self._completed(self.space.read_batch(self._seen(raw), size))

    def _seen(self, raw: Any) -> Any:
        if not (self._hidden_keys and isinstance(raw, Mapping)):
            return raw
        return {key: value for key, value in raw.items() if str(key) not in self._hidden_keys}

    def _completed(self, seen: Observation) -> Observation:
        if not self._hidden_keys:
            return seen
        given, rows = iter(seen), len(seen[0])
        return tuple(
            next(given) if sees else np.zeros((rows, *leaf.shape), leaf.host_dtype)
            for leaf, sees in zip(self._whole.leaves, self.sees, strict=True)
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
