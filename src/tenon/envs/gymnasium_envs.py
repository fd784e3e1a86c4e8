"""Steps ordinary Gymnasium environments, one after another within each process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tenon.envs.batch import AgentSpec, PooledBatch, read_reward
from tenon.envs.costs import with_cost_in_info
from tenon.envs.fingerprints import fingerprint
from tenon.envs.goal_watch import requiring_unchanged_goals
from tenon.envs.mask_watch import MaskWatch
from tenon.envs.single_agent import SingleAgentBatch, StepResult, reset_result, wrong_step_result
from tenon.envs.workers.pool import WorkerPool
from tenon.envs.workers.shard import Remake, Shard
from tenon.errors import TenonError
from tenon.replay.trajectory import View, stacked
from tenon.settings.players import Name
from tenon.spaces.leaves import MisfitError
from tenon.spaces.masks import MASK_METHOD, MaskOrigin, given_mask


class Reply(NamedTuple):
    view: View
    reward: list[float]
    terminated: list[bool]
    truncated: list[bool]
    extras: list[Any]
    raw: list[tuple[Any, Any]]
    mask_origin: MaskOrigin | None


class GymnasiumBatch(PooledBatch[Reply], SingleAgentBatch):
    seeds_each_episode = True

    def __init__(self, pool: WorkerPool[Reply], size: int, spec: AgentSpec) -> None:
        super().__init__(size, spec)
        self._pool = pool
        self._ended: list[int] = []
        self._lost: Collection[int] = ()
        """Slots whose episodes were lost while another was reset. The next step reports them."""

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
        lost, self._lost = self._lost, ()
        reply, failed = self._step_copies(_without(members, lost))
        self.view, reward, terminated, truncated, extras, self.raw, _ = reply
        if failed := [*failed, *lost]:
            failed = sorted(members.keys() & failed)
            for slot in failed:
                reward[slot], terminated[slot], truncated[slot] = 0.0, False, False
            members = _without(members, failed)
        self._ended = [slot for slot in members if terminated[slot] or truncated[slot]] + failed
        valid = [slot in members for slot in range(self.size)]
        result = StepResult(self.view, reward, terminated, truncated, valid, extras, None, failed)
        return self._watched(result)

    def _begin(self, seeds: Mapping[int, int]) -> None:
        reply, self._lost = self._reset_copies(seeds)
        self.view, self.raw, self._ended = reply.view, reply.raw, []
        self.mask_origins[None] = reply.mask_origin


def _without(members: Mapping[int, Any], slots: Collection[int]) -> Mapping[int, Any]:
    return {slot: x for slot, x in members.items() if slot not in slots} if slots else members


class GymnasiumShard(Shard[Reply]):
    def __init__(
        self,
        envs: Sequence[Any],
        copies: range,
        specs: Mapping[Name, AgentSpec],
        remake: Remake | None,
    ) -> None:
        super().__init__(envs, copies, remake)
        self._spec, self._interface = specs[None], specs[None].interface
        self._first, self._size = copies.start, len(copies)
        self._observations: list[Any] = [None] * self._size
        self._masks: list[Any] = [None] * self._size
        self._raw: list[Any] = [None] * self._size * self._spec.takes_raw_values
        self._live = [False] * self._size
        self._last_live: dict[int, Any] = {}
        """The previous observation of each row whose step terminated its episode."""
        self._mask_origin: MaskOrigin | None = None
        self._watch: MaskWatch | None = None
        """The check for lost masks and changed action spaces. None until the first reset."""

    def reset(self, seeds: Mapping[int, int]) -> Reply | None:
        self._last_live = {}
        for copy, seed in seeds.items():
            try:
                env = self._working(copy)
                if self._watch is None:
                    observation, info = self._first_reset(env, seed)
                else:
                    observation, info = reset_result(env.reset(seed=seed))
                self._live[copy - self._first] = True
                self._see(copy - self._first, observation, info)
            except Exception as error:
                self._fail(copy, error)
        return None if self._failures else self._reply(self._no_outcomes())

    def step(self, actions: Mapping[int, Any]) -> Reply:
        assert self._watch is not None
        rewards, terminated, truncated, extras = outcomes = self._no_outcomes()
        for copy, action in actions.items():
            row, env = copy - self._first, self.envs[copy]
            try:
                self._watch.before_a_step(env)
                observation, reward, ended, cut, info = _step_result(env.step(action))
                rewards[row] = read_reward(reward)
                if extras:
                    extras[row] = self._spec.extras(info)
                if ended or cut:
                    terminated[row], truncated[row] = bool(ended), not ended
                    self._live[row] = False
                    if ended and not self._spec.needs_goals:
                        self._last_live[row] = self._observations[row]
                    if observation is None:
                        self._spec.allow_no_observation(ended)
                        continue
                self._see(row, observation, info)
            except Exception as error:
                self._fail(copy, error)
        return self._reply(outcomes)

    @staticmethod
    def merged(replies: Sequence[Reply]) -> Reply:
        views, *columns, origins = zip(*replies, strict=True)
        if len(set(origins)) > 1:
            raise TenonError("The environments differ in their masks. Have all give them alike.")
        view = stacked(views, sum(len(view.observation[0]) for view in views))
        return Reply._make(
            [view, *([x for own in each for x in own] for each in columns), origins[0]]
        )

    @staticmethod
    def digest(reply: Reply) -> object:
        # Extras are left out, because `info` may hold values that never repeat, such as timings.
        return fingerprint(reply.view, 1).tolist(), reply._replace(extras=[], raw=[])[1:]

    def _first_reset(self, env: Any, seed: int) -> tuple[Any, Any]:
        watch = MaskWatch(env, self._spec.is_strict)
        reset = partial(watch.reset, seed)
        result = requiring_unchanged_goals(env, reset) if self._spec.needs_goals else reset()
        observation, info = reset_result(result)
        self._mask_origin = self._spec.mask_origin(info, _own_mask(env) is not None)
        if self._mask_origin is None:
            watch.expect_no_mask()
        self._watch = watch
        return observation, info

    def _fail(self, copy: int, error: Exception) -> None:
        space, row = self._interface.observations, copy - self._first
        if isinstance(error, TenonError) and row in self._last_live:
            # A terminal observation is never used, so it may be invalid, such as NaN.
            self._observations[row] = self._last_live.pop(row)
            return
        super()._fail(copy, error)
        self._observations[row], self._live[row] = space.copy(space.blank()), False

    def _see(self, row: int, observation: Any, info: Any) -> None:
        self._observations[row] = self._interface.observations.copy(observation)
        mask, origin, live = None, self._mask_origin, self._live[row]
        if origin is not None or info:
            env = self.envs[self._first + row]
            mask = given_mask(origin, observation, info, lambda: _own_mask(env), live)
        if origin is not None:
            self._masks[row] = self._interface.masks.read_unless_over(mask, live)
            if self._spec.is_strict and live:
                self._spec.require_masks_to_agree(observation, info, _own_mask(env))
        if self._raw:
            self._raw[row] = observation, mask

    def _no_outcomes(self) -> tuple[Any, Any, Any, Any]:
        size, spec = self._size, self._spec
        extras = [[0.0] * len(spec.info_keys)] * size if spec.has_extras else []
        return [0.0] * size, [False] * size, [False] * size, extras

    def _reply(self, outcomes: tuple[Any, Any, Any, Any]) -> Reply:
        """Builds the reply. It checks all environments' values at once, which is faster."""
        while True:
            try:
                masks = None if self._mask_origin is None else np.array(self._masks)
                view = View(self._interface.observations.stack(self._observations), masks)
                self._interface.require_an_action(view.observation, masks, self._live)
                return Reply(view, *outcomes, self._raw, self._mask_origin)
            except MisfitError as error:
                self._fail(self._first + error.row, error)


def _step_result(result: Any) -> Any:
    if result is None or (len(result) != 5 and len(result := with_cost_in_info(result)) != 5):
        raise wrong_step_result(result)
    # An empty `info` in a flag's position would otherwise be read as False.
    if isinstance(result[2], dict) or isinstance(result[3], dict):
        raise wrong_step_result(result)
    return result


def _own_mask(env: Any) -> Any:
    """Returns the result or value of `action_masks` in the outermost layer that has it."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(MASK_METHOD):
        found = env.get_wrapper_attr(MASK_METHOD)
    else:
        found = getattr(env, MASK_METHOD, None)
    return found() if callable(found) else found
