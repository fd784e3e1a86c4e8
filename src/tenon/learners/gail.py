"""GAIL's discriminator as an addition, which replaces the rewards of any online learner."""

import math
from dataclasses import asdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.algorithm import algorithm_for
from tenon.algorithms.gail import State
from tenon.datasets.demonstrations.demonstrations import from_setting
from tenon.datasets.demonstrations.fitting import dataset_of, endings
from tenon.learners.additions import Metrics, Owner, RewardAddition, Scheduled, Task, Updater
from tenon.learners.health import Health
from tenon.learners.learner import MetricTotals, first_state, key_words
from tenon.learners.offline import updates
from tenon.learners.statistics import anchored_to
from tenon.losses.adversarial import imitation_reward
from tenon.policy.policy import Policy
from tenon.replay.batch import Batch, Source, sample
from tenon.replay.dataset import Dataset
from tenon.replay.trajectory import Trajectory
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.settings.algorithm import SequenceSpec
from tenon.settings.imitation import GAIL
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.interface import Interface

_STEPS_AT_ONCE = 8
_RECENT_STEPS = 10_000


@jax.jit
def _logits(state: State, batches: Batch) -> Array:
    network = state.network
    return jax.lax.map(lambda x: network.logits(*network.features(state.normalizer, x)), batches)


@jax.jit
def _train(algorithm: Any, state: State, pairs: tuple[Batch, Batch], words: Array) -> Any:
    seen = jax.tree.map(lambda a, b: jnp.concatenate([a[0], b[0]]), *(x.view[0] for x in pairs))
    normalizer = state.normalizer.fold(seen, jnp.ones(len(seen[0]), bool))
    return updates(algorithm, None, state._replace(normalizer=normalizer), pairs, words, Updater())


class Imitator(RewardAddition):
    name = "discriminator"
    replaces_rewards = has_set_offsets = True

    def __init__(self, settings: GAIL, interface: Interface, rng: np.random.Generator) -> None:
        self._span = span = settings.learner.span
        if settings.learner.memory and not isinstance(settings.learner, OffPolicySettings):
            # The discriminator's memory is never stored, so it needs a burn-in with any learner.
            self._span = SequenceSpec(-(-span.length // 2), span.length)
        super().__init__(interface, self._span)
        self.state, self._interface = first_state(settings, interface, rng), interface
        # Its own record, so that the policy's sound updates don't hide its failed ones.
        self._totals, self._health = MetricTotals(), Health()
        self.dataset: Dataset | None = None
        self._is_due = False
        self._expert_rate = 0.0
        """The expert's terminations per step."""
        self._recent = np.zeros(2)
        """Exponentially decaying counts of the policy's terminations and steps."""
        self._owed = float(_STEPS_AT_ONCE)

    def prepare(self, owner: Owner, task: Task) -> Policy:
        if self.dataset is not None and not self._is_due:
            return owner.policy
        demonstrations = from_setting(_settings_of(owner).demonstrations)
        dataset, policy = anchored_to(dataset_of(demonstrations, self._interface), owner.policy)
        ended = endings(demonstrations, task.time_limit(), task.has_a_simulator)
        self._expert_rate = int(ended.sum()) / dataset.size
        self.dataset, self._is_due = dataset, False
        return policy

    def reread(self) -> None:
        self._is_due = True

    def rewards(self, steps: Batch) -> np.ndarray:
        logits = np.asarray(_logits(self.state, Batch(steps.view, steps.action)))
        own_rate = float(self._recent[0] / max(self._recent[1], 1))
        return imitation_reward(logits, self._expert_rate, own_rate)

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        rollout = super().changed(rollout, rng)
        mean = rollout.reward.sum() / int(rollout.valid.sum())
        self._totals.latest = {"imitation_reward": float(mean)}
        return rollout

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        super().learn(owner, rollout, scheduled, rng)
        settings = _settings_of(owner)
        ended, steps = (rollout.terminated & rollout.valid).sum(), int(rollout.valid.sum())
        self._recent = self._recent * math.exp(-steps / _RECENT_STEPS) + [ended, steps]
        self._owed += steps / settings.discriminator_interval
        while self._owed >= _STEPS_AT_ONCE:
            self._owed -= _STEPS_AT_ONCE
            self._train(settings, owner.stored_steps or self.rollout, scheduled, rng)

    def _train(
        self, settings: GAIL, source: Source, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        assert self.dataset is not None
        sizes = _STEPS_AT_ONCE, settings.discriminator_batch_size, self._span
        own, expert = sample(source, *sizes, rng), sample(self.dataset, *sizes, rng)
        mix = rng.random((*own.action.shape[:2], 1), np.float32)
        algorithm, pairs = algorithm_for(settings).at(scheduled), (expert, own._replace(noise=mix))
        state, results = _train(algorithm, self.state, pairs, key_words(rng))
        if (metrics := self._health.accepted(results)) is not None:
            self.state = state
            self._totals.add(metrics)

    def report(self) -> Metrics:
        totals, self._totals = self._totals, MetricTotals()
        return totals.metrics()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "state": to_arrays(self.state),
            "health": asdict(self._health),
            "totals": self._totals.snapshot(),
            "dataset": self.dataset and self.dataset.snapshot(),
            "expert_rate": self._expert_rate,
            "recent": self._recent,
            "owed": self._owed,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self.state = from_arrays(self.state, snapshot["state"])
        self._health = Health(**snapshot["health"])
        self._totals = MetricTotals.restore(snapshot["totals"])
        self.dataset = snapshot["dataset"] and Dataset.restore(snapshot["dataset"])
        self._expert_rate, self._owed = float(snapshot["expert_rate"]), float(snapshot["owed"])
        self._recent = snapshot["recent"]


def _settings_of(owner: Owner) -> GAIL:
    assert isinstance(owner.all_settings, GAIL)
    return owner.all_settings
