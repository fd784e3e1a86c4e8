"""What every kind of environment looks like to the rest of Tenon."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.collection.faults import OLD_GYM
from tenon.errors import TenonError, brief
from tenon.experience.trajectory import View
from tenon.spaces.interface import Interface
from tenon.spaces.masks import MASK_KEY, MaskOrigin

_LARGEST_REWARD = 1e15


class Outcome(NamedTuple):
    """One step's result in each slot."""

    view: View
    reward: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    valid: Sequence[bool]


class Source(ABC):
    """Several slots, in each of which episodes follow one another."""

    seeds_each_episode: bool
    """Otherwise a slot's episodes all flow from the seed of the last `reset`."""

    view: View
    """What each slot's next action is chosen on. Its arrays are never written to again."""

    def __init__(self, size: int, interface: Interface, trained_with: MaskOrigin | None) -> None:
        self.size = size
        self.interface = interface
        self.mask_origin: MaskOrigin | None = None
        """Known after the first `reset`."""
        self._trained_with = trained_with
        self._steps = 0
        self._mark: object = None

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Begins an episode in a slot for each seed, or in all. The first call must seed all."""

    @abstractmethod
    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> Outcome:
        """Steps each slot, or at least the active ones."""

    @abstractmethod
    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Begins a new episode in each slot where the last step ended one."""

    def set_aside(self) -> None:
        """Notes how the environments stand, before code outside Tenon gets to run."""
        self._mark = self._fingerprint()

    def was_disturbed(self) -> bool:
        """Whether something else has used the environments since `set_aside`, as far as shows."""
        mark, self._mark = self._mark, None
        return mark is not None and mark != self._fingerprint()

    def _fingerprint(self) -> object:
        return None

    def _who(self, slot: int | None, resetting: bool = False) -> str:
        subject = "The vector environment" if slot is None else f"Environment {slot}"
        return f"{subject}, {'in its reset after' if resetting else 'at'} step {self._steps}"

    def _find_mask_origin(self, info: Any, has_method: bool) -> None:
        if self.interface.mask_in_observation:
            self.mask_origin = MaskOrigin.OBSERVATION
        elif MASK_KEY in info:
            self.mask_origin = MaskOrigin.INFO
        else:
            self.mask_origin = MaskOrigin.METHOD if has_method else None
        if self.mask_origin is None and self._trained_with is not None:
            raise TenonError(
                f"The agent was trained with masks from {self._trained_with.value}, and this "
                "environment gives none. Pass one that does."
            )


def reset_result(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise TenonError(f"reset returned {brief(result)}, not (observation, info). {OLD_GYM}")
    return result[0], result[1]


def wrong_step_result(result: Any) -> TenonError:
    came = f"{len(result)} values" if isinstance(result, tuple | list) else brief(result)
    return TenonError(f"step returned {came}, not five. {OLD_GYM}")


def read_reward(reward: Any) -> float:
    if not isinstance(reward, float | int):
        array = np.asarray(reward)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise TenonError(f"The reward is {brief(reward)}. Return one number.")
        reward = array.item()
    # The limit keeps the square of a return within float32.
    if not abs(reward) < _LARGEST_REWARD:
        raise TenonError(f"The reward is {reward}. Return a finite number of a size below 1e15.")
    return float(reward)


def inconsistent_mask(present: bool) -> TenonError:
    fault = "came, but not from the first reset" if present else "is missing, but came before"
    return TenonError(f"info['action_mask'] {fault}. Return it from reset and from every step.")
