"""Collects rollouts for a single agent, which acts in every environment at every step."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from tenon.envs.fingerprints import fingerprint
from tenon.envs.jax_envs.batch import JaxBatch
from tenon.envs.single_agent import SingleAgentBatch
from tenon.policy.state import PolicyState, with_states
from tenon.replay.episode_totals import running_totals
from tenon.replay.trajectory import (
    ThroughUpdate,
    Trajectory,
    Update,
    assembled,
    from_snapshot,
    stacked,
    to_snapshot,
)
from tenon.rollout.action_log import ActionLog, require_match
from tenon.rollout.collector import Collector, Pause, RolloutSpec, never
from tenon.rollout.compiled import compiled_rollout
from tenon.rollout.episodes import Episodes
from tenon.rollout.players import Player, PlayersBySeed
from tenon.rollout.playing import steps
from tenon.rollout.policy_player import PolicyPlayer


class Rollout(NamedTuple):
    played: Trajectory
    learnt: Trajectory
    """The same steps, in the form that the learner receives."""
    state: PolicyState
    """The player's state for the next rollout."""
    results: Any = None
    """The results of the update, if one was compiled together with the rollout."""


class SingleAgentCollector(Collector[SingleAgentBatch]):
    _starting: np.ndarray
    """Flags the slots whose next row begins an episode."""
    _totals: np.ndarray
    """The return and length so far in each slot."""
    _state: PolicyState | None
    """The policy's state, or None until the player has moved."""

    def __init__(self, first_seed: int, rollout_specs: Sequence[RolloutSpec]) -> None:
        super().__init__(first_seed, rollout_specs)
        self._episodes = Episodes()
        self._begun: Trajectory | None = None
        """The steps so far of a paused rollout."""

    def _collect(
        self,
        envs: SingleAgentBatch,
        players_by_seed: PlayersBySeed,
        rng: np.random.Generator,
        pause: Pause,
    ) -> list[Trajectory | None] | None:
        if self._begun and self._begun.valid.shape[1] != envs.size:
            self._begun = None
        rollout = self.roll(players_by_seed, rng, pause=pause).learnt
        if self._begun:
            rollout = jax.tree.map(lambda *parts: np.concatenate(parts), self._begun, rollout)
        self.waiting = int(rollout.valid.sum())
        self._begun = rollout if len(rollout.valid) < self._rollout_specs[0].length else None
        return None if self._begun else [rollout if self.waiting else None]

    def roll(
        self,
        players_by_seed: PlayersBySeed,
        rng: np.random.Generator,
        update: Update | ThroughUpdate | None = None,
        pause: Pause = never,
    ) -> Rollout:
        """Collects one rollout. Only an environment that `compiles` accepts an `update`."""
        envs, player = self._env_batch, players_by_seed(self._first_seed)[None]
        assert envs is not None
        seeds, episodes_seeded = list(self._seeds), self._episodes_seeded

        def next_seed(slot: int) -> int:
            seeds[slot] = self._new_seed()
            return seeds[slot]

        try:
            rollout = self._rolled(envs, player, rng, next_seed, update, pause)
        except BaseException:
            # The environments are now ahead of the log, but the log can still restore the start of
            # this rollout.
            self._episodes_seeded = episodes_seeded
            self.leave()
            raise
        played = rollout.played
        ended = played.terminated | played.truncated
        totals = running_totals(played, [played.reward], self._totals)
        self._episodes.add(totals[ended & played.valid].tolist())
        self._note_place(envs)
        if self._env_state is None:
            self._record(played, (ended | ~played.valid) & envs.seeds_each_episode)
        self._seeds, self._state = seeds, rollout.state
        self._starting, self._totals = (ended | ~played.valid)[-1], totals[-1]
        return rollout

    def report(self, ends_iteration: bool = True) -> dict[str, float]:
        return self._episodes.metrics() | super().report()

    def forget(self) -> None:
        super().forget()
        self._begun = None
        self._episodes.recent.clear()

    def snapshot(self) -> dict[str, Any]:
        begun = to_snapshot(self._begun)
        return super().snapshot() | {"episodes": self._episodes.snapshot(), "begun": begun}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._episodes.restore(snapshot["episodes"])
        self._begun = from_snapshot(snapshot["begun"])

    def _rolled(
        self,
        envs: SingleAgentBatch,
        player: Player,
        rng: np.random.Generator,
        next_seed: Callable[[int], int],
        update: Update | ThroughUpdate | None,
        pause: Pause,
    ) -> Rollout:
        length, links = self._rollout_specs[0].length, player.links
        blank = PolicyState.joined([player.blank] * envs.size)
        start = (self._state or blank).taken_over_by(blank), self._starting, rng
        if isinstance(envs, JaxBatch) and isinstance(player, PolicyPlayer) and not player.baseline:
            played, *states, results = compiled_rollout(
                envs, player.compiled.policy, links, length, *start, update
            )
            last = jax.tree.map(lambda array: array[-1], states[1])
            return Rollout(played, with_states(played, links, *states), last, results)
        taken = []
        left = max(length - (len(self._begun.valid) if self._begun else 0), 1)
        for step in islice(steps(envs, player, *start), left):
            taken.append(step)
            envs.renew(next_seed)
            if pause():
                break
        views, seen, rows, after, results = zip(*taken, strict=True)
        next_views, *outcomes, extras, _, _ = zip(*results, strict=True)
        view, next_view = (stacked(each, len(taken), envs.size) for each in (views, next_views))
        width, columns = envs.interface.actions.width, map(np.array, outcomes)
        played = assembled(self._starting, view, np.array(rows), width, next_view, columns)
        played = played.with_extras(envs.specs[None].info_keys, extras)
        states = [PolicyState.joined(x, np.stack) for x in (seen, after)]
        learnt = with_states(played, links, *states)
        return Rollout(played, envs.as_learnt(learnt, results), after[-1])

    def _note_place(self, envs: SingleAgentBatch) -> None:
        """Records the environments' position, which a failed rollout later returns to."""
        self._view, self._env_state = envs.view, envs.get_state()

    def _record(self, played: Trajectory, reseeded: np.ndarray) -> None:
        columns = fingerprint(played.view, 2)[..., None], played.action, played.reward[..., None]
        rows = np.concatenate(columns, axis=-1, dtype=np.float32)
        kept = np.where(reseeded.any(0), reseeded[::-1].argmax(0), len(rows)).tolist()
        for slot, count in enumerate(kept):
            if count < len(rows):
                self._log.clear(slot)
            self._log.add(slot, rows[len(rows) - count :, slot].flatten(), count)

    def _begin(self, envs: SingleAgentBatch) -> None:
        self._note_place(envs)
        self._log, self._state = ActionLog(envs.size), None
        self._starting, self._totals = np.ones(envs.size, bool), np.zeros((envs.size, 2))

    def _describe_place(self, envs: SingleAgentBatch) -> dict[str, Any]:
        is_logged = self._env_state is None
        return {
            "starting": self._starting,
            "totals": self._totals,
            "policy_state": self._state and self._state.snapshot(),
            "env_state": self._env_state,
            "log": self._log.snapshot(fingerprint(self._view, 1)) if is_logged else None,
        }

    def _return_to(self, place: dict[str, Any], envs: SingleAgentBatch) -> None:
        width = envs.interface.actions.width

        def repeat(numbers: Mapping[int, np.ndarray]) -> dict[int, int]:
            rows, slots = np.zeros((envs.size, width + 1), np.float32), list(numbers)
            rows[slots] = [each[: width + 1] for each in numbers.values()]
            result = envs.step(rows[:, :width], [slot in numbers for slot in range(envs.size)])
            require_match(np.array(result.reward, np.float32)[slots] == rows[slots, width])
            require_match(not result.failed)
            require_match(not (envs.seeds_each_episode and result.ended.any()))
            return dict.fromkeys(numbers, width + 1)

        if place["log"] is None or envs.compiles:
            envs.set_state(place["env_state"] or [])
        else:
            self._log = ActionLog.replay(place["log"], lambda: fingerprint(envs.view, 1), repeat)
        self._note_place(envs)
        self._starting, self._totals = place["starting"], place["totals"]
        self._state = place["policy_state"] and PolicyState.restore(place["policy_state"])
