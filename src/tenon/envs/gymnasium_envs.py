"""Single Gymnasium environments, stepped one after another in each process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tenon.data.trajectory import View, stacked
from tenon.envs.batch import AgentSpec, PooledBatch, inconsistent_mask, read_reward
from tenon.envs.single_agent import SingleAgentBatch, StepResult, reset_result, wrong_step_result
from tenon.envs.workers.pool import WorkerPool
from tenon.envs.workers.shard import Shard, fault_of
from tenon.errors import TenonError
from tenon.rollout.action_log import fingerprint
from tenon.rollout.players import Player, Turn
from tenon.settings.players import Name
from tenon.spaces.leaves import MisfitError
from tenon.spaces.masks import MASK_KEY, MASK_METHOD, MaskOrigin


class Reply(NamedTuple):
    view: View
    reward: list[float]
    terminated: list[bool]
    truncated: list[bool]
    mask_origin: MaskOrigin | None
    raw: list[tuple[Any, Any]]
    """Each observation and mask as it came, for a role that takes them."""


class GymnasiumBatch(PooledBatch[Reply], SingleAgentBatch):
    seeds_each_episode = True

    def __init__(self, pool: WorkerPool[Reply], size: int, spec: AgentSpec) -> None:
        super().__init__(size, spec)
        self._pool = pool
        self._ended: list[int] = []
        self._raw: list[tuple[Any, Any]] = []

    def reset(self, seeds: Sequence[int]) -> None:
        self._begin(dict(enumerate(seeds)))

    def renew(self, next_seed: Callable[[int], int]) -> None:
        if self._ended:
            self._begin({slot: next_seed(slot) for slot in self._ended})

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        members = dict(enumerate(self.interface.actions.members(actions)))
        if active is not None:
            members = {slot: action for slot, action in members.items() if active[slot]}
        return self._step(members, active)

    def _moved(
        self, player: Player, shown: View, active: list[bool], rng: np.random.Generator
    ) -> tuple[np.ndarray, StepResult]:
        if not self._raw:
            return super()._moved(player, shown, active, rng)
        # Not by way of rows, whose rounding could turn a rule's "off" into a small value.
        slots, reader = np.flatnonzero(active).tolist(), self.interface.given_actions
        turns = [Turn(None, shown.rows(slice(x, x + 1)), *self._raw[x]) for x in slots]
        members, _ = player(turns, rng)
        rows = np.zeros((self.size, self.interface.actions.width), np.float32)
        rows[slots] = reader.rows(np.array([reader.flatten(each) for each in members]))
        return rows, self._step(dict(zip(slots, members, strict=True)), active)

    def _step(self, members: Mapping[int, Any], active: Sequence[bool] | None) -> StepResult:
        self._steps += 1
        self.view, reward, terminated, truncated, _, self._raw = self._call("step", members)
        self._ended = [slot for slot in members if terminated[slot] or truncated[slot]]
        valid = [True] * self.size if active is None else list(active)
        return StepResult(self.view, reward, terminated, truncated, valid)

    def _begin(self, seeds: Mapping[int, int]) -> None:
        reply = self._call("reset", seeds)
        self.view, self.mask_origins[None], self._ended = reply.view, reply.mask_origin, []
        self._raw = reply.raw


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
        return Reply(self._view(), [], [], [], self._mask_origin, self._raw)

    def step(self, actions: Mapping[int, Any]) -> Reply:
        rewards = [0.0] * self._size
        terminated, truncated = [False] * self._size, [False] * self._size
        for copy, action in actions.items():
            row = copy - self._first
            try:
                result = self.envs[copy].step(action)
                if result is None or len(result) != 5:
                    raise wrong_step_result(result)
                observation, reward, ended, cut, info = result
                rewards[row] = read_reward(reward)
                if ended or cut:
                    terminated[row], truncated[row] = bool(ended), not ended
                    self._live[row] = False
                self._see(row, observation, info)
            except Exception as error:
                raise fault_of(copy, error) from error
        return Reply(self._view(), rewards, terminated, truncated, self._mask_origin, self._raw)

    @staticmethod
    def merged(replies: Sequence[Reply]) -> Reply:
        views, *columns, origins, raws = zip(*replies, strict=True)
        if len(set(origins)) > 1:
            raise TenonError("The copies differ in their masks. Have all give them the same way.")
        reward, terminated, truncated = ([x for own in column for x in own] for column in columns)
        view = stacked(views, sum(len(view.observation[0]) for view in views))
        return Reply(
            view, reward, terminated, truncated, origins[0], [x for own in raws for x in own]
        )

    @staticmethod
    def digest(reply: Reply) -> object:
        return fingerprint(reply.view, 1).tolist(), reply[1:]

    def _see(self, row: int, observation: Any, info: Any) -> None:
        self._observations[row] = self._interface.observations.copy(observation)
        mask = None
        if self._mask_origin is not None:
            mask = self._given_mask(row, observation, info)
            self._masks[row] = self._interface.masks.read(mask)
            if self._spec.is_strict and self._live[row]:
                method = _mask_method(self.envs[self._first + row])
                self._spec.require_masks_to_agree(observation, info, method and method())
        elif info and MASK_KEY in info:
            raise inconsistent_mask(present=True)
        if self._raw:
            self._raw[row] = observation, mask

    def _given_mask(self, row: int, observation: Any, info: Any) -> Any:
        if self._mask_origin is MaskOrigin.OBSERVATION:
            return observation[MASK_KEY]
        if self._mask_origin is MaskOrigin.METHOD:
            return _mask_method(self.envs[self._first + row])()
        if info and MASK_KEY in info:
            return info[MASK_KEY]
        if self._live[row]:
            raise inconsistent_mask(present=False)
        return np.ones(self._interface.masks.size, bool)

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
