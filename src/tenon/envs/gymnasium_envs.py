"""Single Gymnasium environments, stepped one after another in each process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tenon.data.trajectory import View, stacked
from tenon.envs.batch import AgentSpec, PooledBatch, read_reward
from tenon.envs.fingerprints import fingerprint
from tenon.envs.single_agent import SingleAgentBatch, StepResult, reset_result, wrong_step_result
from tenon.envs.workers.pool import WorkerPool
from tenon.envs.workers.shard import Shard, fault_of
from tenon.errors import TenonError
from tenon.settings.players import Name
from tenon.spaces.leaves import MisfitError
from tenon.spaces.masks import MASK_METHOD, MaskOrigin, given_mask


class Reply(NamedTuple):
    view: View
    reward: list[float]
    terminated: list[bool]
    truncated: list[bool]
    extras: list[Sequence[float]]
    raw: list[tuple[Any, Any]]
    mask_origin: MaskOrigin | None


class GymnasiumBatch(PooledBatch[Reply], SingleAgentBatch):
    seeds_each_episode = True

    def __init__(self, pool: WorkerPool[Reply], size: int, spec: AgentSpec) -> None:
        super().__init__(size, spec)
        self._pool = pool
        self._ended: list[int] = []

    def reset(self, seeds: Sequence[int]) -> None:
        self._begin(dict(enumerate(seeds)))

    def renew(self, next_seed: Callable[[int], int]) -> None:
        if self._ended:
            self._begin({slot: next_seed(slot) for slot in self._ended})

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        members = dict(enumerate(self.interface.actions.members(actions)))
        if active is not None:
            members = {slot: action for slot, action in members.items() if active[slot]}
        return self.step_members(members)

    def step_members(self, members: Mapping[int, Any]) -> StepResult:
        self._steps += 1
        self.view, reward, terminated, truncated, extras, self.raw, _ = self._call("step", members)
        self._ended = [slot for slot in members if terminated[slot] or truncated[slot]]
        valid = [slot in members for slot in range(self.size)]
        return StepResult(self.view, reward, terminated, truncated, valid, extras)

    def _begin(self, seeds: Mapping[int, int]) -> None:
        reply = self._call("reset", seeds)
        self.view, self.raw, self._ended = reply.view, reply.raw, []
        self.mask_origins[None] = reply.mask_origin


class GymnasiumShard(Shard[Reply]):
    def __init__(self, envs: Sequence[Any], copies: range, specs: Mapping[Name, AgentSpec]) -> None:
        super().__init__(envs, copies)
        self._spec, self._interface = specs[None], specs[None].interface
        self._first, self._size = copies.start, len(copies)
        self._observations: list[Any] = [None] * self._size
        self._masks: list[Any] = [None] * self._size
        self._raw: list[Any] = [None] * self._size * self._spec.takes_raw_values
        self._live = [False] * self._size
        self._mask_origin: MaskOrigin | None = None

    def reset(self, seeds: Mapping[int, int]) -> Reply:
        for copy, seed in seeds.items():
            env = self.envs[copy]
            try:
                observation, info = reset_result(env.reset(seed=seed))
                if self._observations[0] is None:
                    has_method = _mask_method(env) is not None
                    self._mask_origin = self._spec.mask_origin(info, has_method)
                self._live[copy - self._first] = True
                self._see(copy - self._first, observation, info)
            except Exception as error:
                raise fault_of(copy, error) from error
        return Reply(self._view(), [], [], [], [], self._raw, self._mask_origin)

    def step(self, actions: Mapping[int, Any]) -> Reply:
        rewards, keys = [0.0] * self._size, self._spec.info_keys
        extras: list[Sequence[float]] = [[0.0] * len(keys)] * self._size if keys else []
        terminated, truncated = [False] * self._size, [False] * self._size
        for copy, action in actions.items():
            row = copy - self._first
            try:
                result = self.envs[copy].step(action)
                if result is None or len(result) != 5:
                    raise wrong_step_result(result)
                observation, reward, ended, cut, info = result
                rewards[row] = read_reward(reward)
                if keys:
                    extras[row] = self._spec.extras(info)
                if ended or cut:
                    terminated[row], truncated[row] = bool(ended), not ended
                    self._live[row] = False
                self._see(row, observation, info)
            except Exception as error:
                raise fault_of(copy, error) from error
        return Reply(
            self._view(), rewards, terminated, truncated, extras, self._raw, self._mask_origin
        )

    @staticmethod
    def merged(replies: Sequence[Reply]) -> Reply:
        views, *columns, origins = zip(*replies, strict=True)
        if len(set(origins)) > 1:
            raise TenonError("The copies differ in their masks. Have all give them the same way.")
        view = stacked(views, sum(len(view.observation[0]) for view in views))
        return Reply._make(
            [view, *([x for own in each for x in own] for each in columns), origins[0]]
        )

    @staticmethod
    def digest(reply: Reply) -> object:
        return fingerprint(reply.view, 1).tolist(), reply[1:]

    def _see(self, row: int, observation: Any, info: Any) -> None:
        self._observations[row] = self._interface.observations.copy(observation)
        mask, origin, live = None, self._mask_origin, self._live[row]
        if origin is not None or info:
            env = self.envs[self._first + row]
            mask = given_mask(origin, observation, info, lambda: _mask_method(env)(), live)
        if origin is not None:
            self._masks[row] = self._interface.masks.read_unless_over(mask, live)
            if self._spec.is_strict and live:
                method = _mask_method(env)
                self._spec.require_masks_to_agree(observation, info, method and method())
        if self._raw:
            self._raw[row] = observation, mask

    def _view(self) -> View:
        try:
            masks = None
            if self._mask_origin is not None:
                masks = np.array(self._masks)
                self._interface.masks.require_a_legal_action(masks, self._live)
            return View(self._interface.observations.stack(self._observations), masks)
        except MisfitError as error:
            raise fault_of(self._first + error.row, error) from None


def _mask_method(env: Any) -> Any:
    """`action_masks`, from the outermost wrapper that has it."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(MASK_METHOD):
        return env.get_wrapper_attr(MASK_METHOD)
    return getattr(env, MASK_METHOD, None)
