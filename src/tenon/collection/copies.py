"""Single Gymnasium environments, stepped one after another."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np

from tenon.collection.faults import blame
from tenon.collection.source import Outcome, Source, reset_result, wrong_step_result
from tenon.collection.stage import Role, generator_states, inconsistent_mask, read_reward
from tenon.experience.trajectory import View
from tenon.spaces.masks import MASK_KEY, MASK_METHOD, MaskOrigin
from tenon.spaces.observations import MisfitError


class Copies(Source):
    seeds_each_episode = True

    def __init__(self, envs: Sequence[Any], role: Role) -> None:
        super().__init__(len(envs), role)
        self._envs = envs
        self._observations: list[Any] = [None] * self.size
        self._masks: list[Any] = [None] * self.size
        self._live = [False] * self.size

    def reset(self, seeds: Sequence[int]) -> None:
        self._begin(enumerate(seeds))

    def renew(self, next_seed: Callable[[int], int]) -> None:
        if not all(self._live):
            self._begin((slot, next_seed(slot)) for slot, live in enumerate(self._live) if not live)

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> Outcome:
        self._steps += 1
        members = self.interface.actions.members(actions)
        rewards = [0.0] * self.size
        terminated, truncated = [False] * self.size, [False] * self.size
        valid = [True] * self.size if active is None else list(active)
        for slot, env in enumerate(self._envs):
            if not valid[slot]:
                continue
            try:
                result = env.step(members[slot])
                if result is None or len(result) != 5:
                    raise wrong_step_result(result)
                observation, reward, ended, cut, info = result
                rewards[slot] = read_reward(reward)
                if ended or cut:
                    terminated[slot], truncated[slot] = bool(ended), not ended
                    self._live[slot] = False
                self._see(slot, observation, info)
            except Exception as error:
                raise blame(self._who(slot), error) from error
        self._show(resetting=False)
        return Outcome(self.view, rewards, terminated, truncated, valid)

    def _fingerprint(self) -> object:
        return generator_states(self._envs)

    def _begin(self, seeds: Iterable[tuple[int, int]]) -> None:
        for slot, seed in seeds:
            env = self._envs[slot]
            try:
                observation, info = reset_result(env.reset(seed=seed))
                if self._observations[0] is None:
                    self._find_mask_origin(info, _mask_method(env) is not None)
                self._live[slot] = True
                self._see(slot, observation, info)
            except Exception as error:
                raise blame(self._who(slot, resetting=True), error) from error
        self._show(resetting=True)

    def _see(self, slot: int, observation: Any, info: Any) -> None:
        self._observations[slot] = self.interface.observations.copy(observation)
        if self.mask_origin is not None:
            self._masks[slot] = self._mask(slot, observation, info)
        elif info and MASK_KEY in info:
            raise inconsistent_mask(present=True)

    def _mask(self, slot: int, observation: Any, info: Any) -> np.ndarray:
        masks = self.interface.masks
        if self.mask_origin is MaskOrigin.OBSERVATION:
            return masks.read(observation[MASK_KEY])
        if self.mask_origin is MaskOrigin.METHOD:
            return masks.read(_mask_method(self._envs[slot])())
        if info and MASK_KEY in info:
            return masks.read(info[MASK_KEY])
        if self._live[slot]:
            raise inconsistent_mask(present=False)
        return np.ones(masks.size, bool)

    def _show(self, resetting: bool) -> None:
        try:
            masks = None
            if self.mask_origin is not None:
                masks = np.array(self._masks)
                self.interface.masks.require_a_legal_action(masks, self._live)
            self.view = View(self.interface.observations.stack(self._observations), masks)
        except MisfitError as error:
            raise blame(self._who(error.row, resetting), error) from None


def _mask_method(env: Any) -> Any:
    """`action_masks`, from the outermost wrapper that has it."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(MASK_METHOD):
        return env.get_wrapper_attr(MASK_METHOD)
    return getattr(env, MASK_METHOD, None)
