"""Generative adversarial imitation (Ho and Ermon, 2016): any learner, on a learnt reward."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tenon.algorithms import gail as discriminator
from tenon.algorithms.gail import Discriminator, Network
from tenon.algorithms.reinforcement import reinforcement_learner
from tenon.data.dataset import Dataset
from tenon.data.demonstrations.demonstrations import from_setting
from tenon.data.demonstrations.fitting import examples_of, terminations
from tenon.data.replay import ReplayBuffer
from tenon.data.trajectory import Trajectory
from tenon.learners.learner import Metrics, OnlineLearner, as_numbers
from tenon.networks.action_coding import ActionCoding
from tenon.networks.normalization import ObservationNormalizer
from tenon.networks.optimizer import new_optimizer
from tenon.networks.policy import Policy
from tenon.settings import GAIL
from tenon.settings.algorithm import SequenceSpec
from tenon.settings.declaring import by_name, decided
from tenon.spaces.interface import Interface

_LARGEST_LOGIT = 5.0
_STEPS_AT_ONCE = 8
_ELEMENTS_AT_ONCE = 2**20
_RECENT_STEPS = 10_000

_Latest = Callable[[np.ndarray, SequenceSpec], Dataset]
"""The sequences that end in the latest rollout's valid steps with these numbers."""


def absorbing_reward(expert_rate: float, own_rate: float) -> float:
    """The reward for each step after termination (Kostrikov et al., 2019).

    The absorbing state is a single one, so its best discriminator needs no network: it is the ratio
    of how often each side terminates. Subtracting this from all other rewards gives the same values
    up to a constant, and leaves the value after termination at the 0 that learners assume.
    """
    if not (expert_rate and own_rate):
        return _LARGEST_LOGIT * float(np.sign(expert_rate - own_rate))
    return min(max(math.log(expert_rate) - math.log(own_rate), -_LARGEST_LOGIT), _LARGEST_LOGIT)


class GAILLearner(OnlineLearner[GAIL]):
    state: Discriminator

    def __init__(self, settings: GAIL, interface: Interface, rng: np.random.Generator) -> None:
        super().__init__(settings, interface, rng)
        self._learner = reinforcement_learner(settings.learner)(settings.learner, interface, rng)
        if self._learner.replay is not None:
            self._learner.replay.relabel = self.rewards
        network = Network(interface, settings, rng)
        normalizer = ObservationNormalizer.of(interface.leaves, settings.learner)
        self.state = Discriminator(network, normalizer, new_optimizer(network))
        self._interface = interface
        self._examples: Dataset | None = None
        self._is_due = False
        self._expert_rate = 0.0
        """Terminations for each step."""
        self._recent = np.zeros(2)
        """The policy's terminations and steps, which fade."""
        self._owed = float(_STEPS_AT_ONCE)
        self._lately: ReplayBuffer | None = None
        """For a memory: the latest rollout, and what led up to it."""

    @classmethod
    def resolve(cls, settings: GAIL, interface: Interface, slots: int) -> GAIL:
        kind = reinforcement_learner(settings.learner)
        learner = kind.resolve(settings.learner, interface, slots)
        if getattr(learner, "discrete_entropy", None):
            # SAC's usual target would keep it from matching an expert that never wavers.
            target = by_name(settings)["discrete_entropy"]
            learner = replace(learner, discrete_entropy=0.1 if target == "auto" else target)
        if (penalty := settings.gradient_penalty) == "auto":
            # Independent choices can't mix two of the expert's actions, so they settle on its
            # commonest unless the reward tells observations apart from early on.
            penalty = 0.1 if ActionCoding.of(interface.actions).choices > 1 else 1.0
        return replace(settings, learner=learner, gradient_penalty=penalty)

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        return self._learner.policy

    def adopt(self, policy: Policy) -> None:
        self._learner.adopt(policy)

    def begin_with(self, policy: Policy) -> None:
        self._learner.begin_with(policy)

    def prepare(self, time_limit: int | None) -> None:
        if self._examples is None or self._is_due:
            demonstrations = from_setting(self.settings.demonstrations)
            examples = examples_of(demonstrations, self._interface)
            self._expert_rate = terminations(demonstrations, time_limit) / examples.size
            self._examples, self._is_due = examples, False

    def rewards(self, batches: Dataset) -> np.ndarray:
        """`[batch, step]`"""
        logits = np.asarray(discriminator.logits(*self.state[:2], batches))
        own_rate = self._recent[0] / max(self._recent[1], 1)
        clipped = np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        return clipped - absorbing_reward(self._expert_rate, own_rate)

    def learn(
        self, trajectory: Trajectory, scheduled: Mapping[str, float], rng: np.random.Generator
    ) -> None:
        valid, latest = trajectory.valid, self._taken_in(trajectory)
        counts = [int(flags.sum()) for flags in (trajectory.terminated & valid, valid)]
        self._recent = self._recent * math.exp(-counts[1] / _RECENT_STEPS) + counts
        self._owed += counts[1] / self.settings.discriminator_interval
        while self._owed >= _STEPS_AT_ONCE:
            self._owed -= _STEPS_AT_ONCE
            self._train(latest, counts[1], scheduled["discriminator_learning_rate"], rng)

        # Batches have one shape however many steps are valid, so that one program serves.
        span = SequenceSpec(1, self._span.burn_in)
        elements = sum(span) * sum(leaf.size for leaf in self._interface.leaves)
        size = min(max(_ELEMENTS_AT_ONCE // elements, 1), valid.size)
        numbers = np.arange(-(-valid.size // size) * size).reshape(-1, 1, size) % counts[1]
        reward = np.zeros(valid.shape, np.float32)
        reward[valid] = np.ravel([self.rewards(latest(x, span)) for x in numbers])[: counts[1]]
        self.totals.latest = {"imitation_reward": float(reward.sum() / counts[1])}
        self._learner.settings = self.settings.learner
        self._learner.learn(trajectory._replace(reward=reward), scheduled, rng)

    @property
    def _span(self) -> SequenceSpec:
        """The discriminator's memory is never stored, so it needs a burn-in with any learner."""
        span = self.settings.learner.span
        if self.settings.learner.memory and self._learner.replay is None:
            return SequenceSpec(-(-span.length // 2), span.length)
        return span

    def _taken_in(self, trajectory: Trajectory) -> _Latest:
        valid = trajectory.valid
        if not self.settings.learner.memory:
            return Dataset(trajectory.view, trajectory.action).rows(valid).ending_at
        capacity = 2 * (len(valid) + sum(self._span) + 1) * valid.shape[1]
        if self._lately is None or self._lately.capacity != capacity:
            self._lately = ReplayBuffer(self._interface, capacity)
        lately, (_, rows) = self._lately, self._lately.add(trajectory)
        return lambda numbers, span: lately.ending_at(rows[numbers], span)

    def _train(self, latest: _Latest, steps: int, rate: float, rng: np.random.Generator) -> None:
        """Against what the learner learns from: its replay, or else its latest rollout."""
        assert self._examples is not None
        span, replay = self._span, self._learner.replay
        shape = _STEPS_AT_ONCE, self.settings.discriminator_batch_size
        if replay:
            own = replay.examples(shape, span, rng)
        else:
            own = latest(rng.integers(steps, size=(shape[0], span.count_for(shape[1]))), span)
        trained, results = discriminator.train(
            self.state,
            (self._examples.draw(shape, span, rng), own),
            rng.random(own.action.shape[:2], np.float32),
            np.float32(rate),
            decided(self.settings.gradient_penalty),
        )
        metrics = as_numbers(results)
        if self.health.accepts(bool(metrics.pop("finite"))):
            self.state = trained
            self.totals.sums.update(metrics)
            self.totals.updates += 1

    @property
    def has_a_report(self) -> bool:
        return self._learner.has_a_report

    def report(self) -> Metrics:
        return super().report() | self._learner.report()

    def reconsider(self, earlier: GAIL) -> None:
        self._learner.reconsider(earlier.learner)

    def reread(self) -> None:
        self._is_due = True

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "learner": self._learner.snapshot(),
            "examples": self._examples and self._examples.snapshot(),
            "expert_rate": self._expert_rate,
            "recent": self._recent,
            "owed": self._owed,
            "lately": self._lately and [self._lately.capacity, self._lately.snapshot()],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._learner.restore(snapshot["learner"])
        self._examples = snapshot["examples"] and Dataset.restore(snapshot["examples"])
        self._expert_rate, self._owed = float(snapshot["expert_rate"]), float(snapshot["owed"])
        self._recent = snapshot["recent"]
        if lately := snapshot.get("lately"):
            self._lately = ReplayBuffer(self._interface, lately[0])
            self._lately.restore(lately[1])
