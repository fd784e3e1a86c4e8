"""Detects an environment that restricts its actions in a way that the policy can't see."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium

from tenon.envs.layers import overhearing_reset
from tenon.errors import TenonError, brief, warn
from tenon.spaces.masks import MASK_KEY

# Only some steps are checked, because comparing two spaces often takes longer than a step.
_STEPS_ALL_CHECKED = 200
_STEPS_BETWEEN_CHECKS = 499


class MaskWatch:
    """Detects a wrapper that drops the action mask, and an action space that changes.

    It is created from one environment, before the first reset. If it is strict, it raises errors
    instead of warning.
    """

    def __init__(self, env: Any, is_strict: bool) -> None:
        self._env, self._is_strict = env, is_strict
        self._declared = deepcopy([layer.action_space for layer in _layers(env)])
        self._heard: list[Any] = []
        self._steps = 0

    def reset(self, seed: int) -> Any:
        """Resets the environment, and records what the innermost layer returned."""
        *wrappers, core = _layers(self._env)
        with overhearing_reset(core if wrappers else None) as self._heard:
            return self._env.reset(seed=seed)

    def expect_no_mask(self) -> None:
        """Reports a wrapper that removed the mask. It is called if `reset` gave no mask."""
        innermost = self._heard[-1] if self._heard else None
        if not any(isinstance(x, Mapping) and MASK_KEY in x for x in innermost or ()):
            return
        *wrappers, _ = _layers(self._env)
        removing = [x for x in wrappers if _declares_a_mask(x.env) and not _declares_a_mask(x)]
        names = " or ".join(type(x).__name__ for x in removing or wrappers)
        self._complain(
            f"The environment gives an {MASK_KEY!r}, and the wrapper {names} removes it, so "
            f"illegal actions will be chosen. Keep that key, or pass it on in info[{MASK_KEY!r}]."
        )

    def before_a_step(self, env: Any) -> None:
        self._steps += 1
        is_due = self._steps <= _STEPS_ALL_CHECKED or not self._steps % _STEPS_BETWEEN_CHECKS
        if not (is_due or self._is_strict):
            return
        for declared, layer in zip(self._declared, _layers(env), strict=False):
            if layer.action_space != declared:
                self._declared = []
                self._complain(
                    f"action_space has changed from {brief(declared)} to "
                    f"{brief(layer.action_space)}, and actions still come from the first. Keep it "
                    f"fixed, and say what is legal at each step with a mask, in info[{MASK_KEY!r}]."
                )
                return

    def _complain(self, message: str) -> None:
        if self._is_strict:
            raise TenonError(message)
        warn(message)


def _layers(env: Any) -> Iterator[Any]:
    """Yields each layer, from the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _declares_a_mask(env: Any) -> bool:
    return isinstance(space := env.observation_space, Mapping) and MASK_KEY in list(space)
