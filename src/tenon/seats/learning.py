"""A seat whose agents share a learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tenon.envs.kinds import name_of
from tenon.errors import TenonError
from tenon.learners import handover, learner_for
from tenon.learners.additions import CALL_LEFT, Metrics, Scheduled
from tenon.learners.learner import Learner
from tenon.learners.online import OnlineLearner
from tenon.multi_agent.self_play import OpponentPool
from tenon.multi_agent.sides import watch_sides
from tenon.policy.calm import authority_factors
from tenon.policy.noise import ColoredNoise, HeldNoise, Noise
from tenon.policy.policy import Policy
from tenon.replay.trajectory import Trajectory
from tenon.resolving.draft import Task
from tenon.resolving.resolve import Resolution, resolve, resolve_changes
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.policy_player import PolicyPlayer
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.seats.parts import Parts, saved_policy
from tenon.seats.seat import (
    Assignment,
    FrozenSeat,
    Seat,
    give_a_baseline,
    manner_of_play,
    policy_snapshot,
    saved_interface,
)
from tenon.settings import SelfPlay, Settings, core
from tenon.settings.control import Control
from tenon.settings.declaring import (
    by_name,
    choices_in,
    marked,
    plain,
    schedulable,
    to_plain,
    without_length,
)
from tenon.settings.exploration import WHEN_NEEDED
from tenon.settings.groups import ExplorationGroup, RunGroup, group
from tenon.settings.planning import stretched, stretching, with_lengths
from tenon.settings.players import POOL_SETTINGS
from tenon.settings.schedules import value_at
from tenon.settings.sources import SOURCE_SETTINGS
from tenon.spaces.matching import carried_between


@dataclass(eq=False)
class LearningSeat(Seat):
    kind = "learning"

    learner: Learner[Any]
    reasons: dict[str, str]
    """For each setting that Tenon changed from its usual value, the reason."""
    pool: OpponentPool | None = None
    schedule_origins: dict[str, int] = field(default_factory=dict)
    """The step at which each schedule began, for those that didn't begin at step 0."""
    is_pretrained: bool = False
    """Whether the seat began with `pretrain_updates`. That shapes its handover even without `data`.
    """
    calls: int | None = 0
    """The number of `learn` calls so far, or None if the schedules' lengths are fixed."""

    call_steps: tuple[int, int] = (0, 0)
    """The first step of the latest `learn` call, and its last."""

    def __post_init__(self) -> None:
        self.carried: list[str] = []
        """What to say of `start_from`: a sentence, and then any changes to fit the new spaces."""
        self.lagging: Policy | None = None
        """With `overlap`, the policy that an unfinished rollout began with."""
        self._players: dict[tuple[bool | None, bool, Noise | None], PolicyPlayer] = {}
        self._players_policy: Policy | None = None
        self._schedules: tuple[Settings | None, dict[str, Any]] = None, {}
        """Some settings and their schedules, which would take long to look up at every update."""

    @classmethod
    def new(
        cls, place: Assignment, request: Settings, task: Task, rng: np.random.Generator
    ) -> Self:
        settings, reasons = resolve(request, task)
        interface = task.interface(core(settings))
        if task.source and not any(
            x.signals or x.items for x in (task.source.interface, interface)
        ):
            carried = carried_between(task.source.interface, interface)
            interface = task.interface(core(settings), carried=carried)
        if task.control.baseline is not None:
            give_a_baseline(interface, task.control.baseline)
        learner = learner_for(settings, interface, rng)
        is_pretrained = bool(group(ExplorationGroup, settings).pretrain_updates)
        seat = cls(place, interface, learner, reasons, is_pretrained=is_pretrained)
        if task.control:
            # A plant can't bear a warm-up with random actions.
            learner.begin_with(learner.policy, seat.scheduled(0))
        return seat

    @property
    def settings(self) -> Settings:
        return self.learner.all_settings

    @property
    def policy(self) -> Policy:
        return self.learner.policy

    @property
    def entry(self) -> Settings | SelfPlay:
        if self.pool is None:
            return self.settings
        return replace(self.pool.settings, algorithm=self.settings)

    @property
    def rollout_spec(self) -> RolloutSpec:
        return RolloutSpec(self.place.agents, group(RunGroup, self.settings).rollout_steps)

    def player(
        self, deterministic: bool | None, learns: bool = False, noise: Noise | None = None
    ) -> PolicyPlayer:
        if (policy := self.learner.policy) is not self._players_policy:
            self._players_policy, self._players = policy, {}
        if (key := (deterministic, learns, noise)) not in self._players:
            manner = manner_of_play(deterministic, self.settings)
            player = self._players[key] = PolicyPlayer(
                policy, self.interface, manner, learns, noise
            )
            player.note_result = self.pool.rating.add if self.pool and learns else None
        return self._players[key]

    def explorer(self) -> PolicyPlayer:
        self.learner.prepare_to_play(partial(self.scheduled, 0))
        own = group(ExplorationGroup, self.settings)
        colored = ColoredNoise(own.noise_color) if own.noise_color else None
        noise = HeldNoise(own.noise_hold) if own.noise_hold else colored
        if self.lagging is not None:
            return PolicyPlayer(self.lagging, self.interface, False, True, noise)
        return self.player(False, True, noise)

    def frozen(self, place: Assignment, origin: str) -> Seat:
        return FrozenSeat(place, self.interface, self.settings, self.learner.policy, origin)

    def planned(self, first_step: int, steps: int) -> Settings:
        """Returns the settings, with their schedules' lengths fitted to the `steps` ahead."""
        settings = self.settings
        if self.calls is not None:
            done = {x: first_step - self.schedule_origins.get(x, 0) for x in schedulable(settings)}
            settings = stretched(settings, done, steps, self.calls)
        settings = with_lengths(settings, steps)
        if self.scheduled(first_step + steps - 1, settings)["learning_rate"] == 0:
            raise TenonError(
                f"learning_rate={core(settings).learning_rate} reaches zero before step "
                f"{first_step + steps:,}, and nothing is learnt from there on. End the schedule "
                "above zero, give it a length, or load the agent with another learning_rate."
            )
        return settings

    def begin_a_call(self, planned: Settings, first_step: int, steps: int) -> None:
        # A resumed call ends where it was to end, and still counts from its own beginning.
        if first_step + steps != self.call_steps[1]:
            self.call_steps = first_step, first_step + steps
        self.learner.all_settings = planned
        self.calls = None if self.calls is None else self.calls + 1

    def learn(self, trajectory: Trajectory, step: int, rng: np.random.Generator) -> None:
        assert isinstance(self.learner, OnlineLearner)
        self.learner.learn(trajectory, self.scheduled(step), rng)
        if self.pool is not None:
            self.pool.follow(self.learner.policy, int(trajectory.valid.sum()))
            watch_sides(trajectory, self.place.agents, self.learner.health)

    def scheduled(self, step: int, settings: Settings | None = None) -> Scheduled:
        settings = settings or self.settings
        if settings is not self._schedules[0]:
            self._schedules = settings, schedulable(settings)
        now = {
            name: value_at(value, step - self.schedule_origins.get(name, 0))
            for name, value in self._schedules[1].items()
        }
        own = group(ExplorationGroup, settings)
        if own.curiosity == WHEN_NEEDED:
            first, last = self.call_steps
            # A user's own loop has no known end.
            now[CALL_LEFT] = (last - step) / (last - first) if last > first else 1.0
        if not (length := own.handover_steps):
            return now
        played = step - self.learner.offline_samples
        if own.leeway:
            now["leeway"] = handover.widened(own.leeway, played, length)
        now |= handover.progress(played, length, self.is_pretrained)
        if self.interface.baseline is not None:
            now["hold"] = max(now.get("hold", 1 - now["handover"]), handover.LASTING_HOLD)
        return now

    def report(self) -> Metrics:
        pool = self.pool and {"pool_size": len(self.pool), "rating": self.pool.rating.value}
        return self.learner.report() | (pool or {})

    def config(self) -> dict[str, Any]:
        self_play = {} if self.pool is None else {"self_play": True, **self._pool_settings()}
        config = {"alg": self.settings.name, **self_play, **to_plain(self.settings)}
        # Without their lengths, these fit whatever steps the file is used for.
        for name, schedule in stretching(self.settings).items() if self.calls is not None else ():
            config[name] = plain(without_length(schedule))
        config |= self.interface.control.config()
        if (rule := self.interface.control.baseline) is not None:
            config["baseline"] = name_of(rule)
        sources = [name for name in SOURCE_SETTINGS if config.get(name, "none") != "none"]
        if sources and (table := self.interface.table) and table.options:
            config |= {name: x for name, x in table.options.items() if name != "source"}
            config[sources[0]] = table.options["source"]
        return config

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        snapshot = {
            **super().snapshot(policy_only),
            **policy_snapshot(self.settings, self.policy, self.interface, policy_only),
            "self_play": self._pool_settings() or None,
            "asked": {name: plain(x.asked) for name, x in choices_in(self.settings).items()},
            "reasons": self.reasons,
            "schedule_origins": dict(self.schedule_origins),
            "is_pretrained": self.is_pretrained,
            "calls": self.calls,
            "call_steps": list(self.call_steps),
        }
        if self.learner.limits is not None:
            snapshot["controllers"] = self.learner.limits.saved_controllers
        if not policy_only:
            snapshot["learner"] = self.learner.snapshot()
            snapshot["pool"] = None if self.pool is None else self.pool.snapshot()
            if self.lagging is not None:
                snapshot["lagging"] = to_arrays(self.lagging)
        return snapshot

    @classmethod
    def restore(
        cls,
        snapshot: dict[str, Any],
        saved: Settings,
        changes: Mapping[str, Any],
        copies: int,
        step: int,
        parts: Parts,
    ) -> Self:
        """Restores a saved seat, with `changes` applied to its settings from `step` on."""
        place = Assignment(**snapshot["place"])
        changes, spaces = dict(changes), snapshot["spaces"]
        before = Control(**spaces["control"])
        if "authority" in changes:
            if before.authority is None or changes["authority"] is None:
                raise TenonError(
                    "A load can change an authority, and can't add or remove one. For that, pass "
                    "this agent as start_from to a new one."
                )
            control = spaces["control"] | {"authority": changes.pop("authority")}
            snapshot = snapshot | {"spaces": spaces | {"control": control}}
        interface = saved_interface(snapshot, saved, parts)
        self_play = snapshot["self_play"] and _changed(
            SelfPlay(saved, **snapshot["self_play"]), changes
        )

        task = Task(
            interface.spaces,
            copies * len(place.agents),
            context=interface.context,
            budget=interface.budget,
            table=interface.table,
            control=replace(interface.control, setpoints=None),
        )
        resolved = Resolution(marked(saved, snapshot["asked"]), snapshot["reasons"])
        settings, reasons = resolve_changes(resolved, changes, task)
        origins = dict(snapshot["schedule_origins"])
        for name, value in schedulable(settings).items():
            if value != by_name(saved)[name]:
                origins[name] = step

        learner = learner_for(settings, interface, np.random.default_rng(0))
        learner.adopt(saved_policy(learner.policy, interface, snapshot))
        if learner.limits is not None:
            learner.limits.saved_controllers = snapshot["controllers"]
        pool = OpponentPool(self_play, interface, learner.policy) if self_play else None
        if "learner" in snapshot:
            learner.restore(snapshot["learner"], core(saved))
            # The original command may be rerun after its data file has been deleted.
            for name in changes.keys() & SOURCE_SETTINGS:
                new, old = (by_name(each)[name] for each in (settings, saved))
                if new is not None and (new != old or Path(new).exists()):
                    learner.reread()
            if pool is not None:
                pool.restore(snapshot["pool"])
        if (factors := authority_factors(before, interface)) is not None:
            learner.rescale_choices(factors)
        progress = (snapshot[name] for name in ("is_pretrained", "calls"))
        seat = cls(place, interface, learner, reasons, pool, origins, *progress)
        seat.call_steps = tuple(snapshot["call_steps"])
        if "lagging" in snapshot:
            seat.lagging = from_arrays(learner.policy, snapshot["lagging"])
        return seat

    def __str__(self) -> str:
        return type(self.settings).__name__ + ("" if self.pool is None else " in self-play")

    def _pool_settings(self) -> dict[str, Any]:
        if self.pool is None:
            return {}
        return {name: getattr(self.pool.settings, name) for name in POOL_SETTINGS}


def algorithm_of(entry: Settings | SelfPlay) -> Settings:
    return entry.algorithm if isinstance(entry, SelfPlay) else entry


def _changed(saved: SelfPlay, changes: dict[str, Any]) -> SelfPlay:
    """Removes the pool's settings from `changes`, and returns `saved` with them applied."""
    wanted = replace(saved, **{name: changes.pop(name) for name in POOL_SETTINGS & changes.keys()})
    if wanted.pool_share not in ("auto", saved.pool_share):
        raise TenonError(
            f"pool_share can't change from {saved.pool_share}, which decided who plays in the open "
            "episodes. Leave it out, or start a new run."
        )
    return replace(wanted, pool_share=saved.pool_share)
