"""GAIL's learner, which wraps an RL learner and gives it the discriminator's rewards."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.gail import State
from tenon.datasets.demonstrations.demonstrations import from_setting
from tenon.datasets.demonstrations.fitting import dataset_of, endings
from tenon.learners.learner import Metrics, OnlineLearner, RLLearner, Scheduled, Task, key_words
from tenon.learners.off_policy import OffPolicyLearner
from tenon.learners.offline import updates
from tenon.learners.on_policy import OnPolicyLearner
from tenon.learners.statistics import anchored_to
from tenon.losses.adversarial import imitation_reward
from tenon.policy.policy import Policy
from tenon.replay.batch import Batch, sample
from tenon.replay.dataset import Dataset
from tenon.replay.latest_rollout import LatestRollout
from tenon.replay.trajectory import Trajectory
from tenon.settings.algorithm import RLSettings, SequenceSpec
from tenon.settings.imitation import GAIL
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.interface import Interface

_STEPS_AT_ONCE = 8
_RECENT_STEPS = 10_000


def rl_learner_for(settings: RLSettings) -> type[RLLearner[Any]]:
    return OffPolicyLearner if isinstance(settings, OffPolicySettings) else OnPolicyLearner


@jax.jit
def _logits(state: State, batches: Batch) -> Array:
    network = state.network
    return jax.lax.map(lambda x: network.logits(*network.features(state.normalizer, x)), batches)


@jax.jit
def _train(algorithm: Any, state: State, pairs: tuple[Batch, Batch], words: Array) -> Any:
    seen = jax.tree.map(lambda a, b: jnp.concatenate([a[0], b[0]]), *(x.view[0] for x in pairs))
    normalizer = state.normalizer.fold(seen, jnp.ones(len(seen[0]), bool))
    return updates(algorithm, None, state._replace(normalizer=normalizer), pairs, words)


class GAILLearner(OnlineLearner[GAIL]):
    def __init__(self, settings: GAIL, interface: Interface, rng: np.random.Generator) -> None:
        self.inner = rl_learner_for(settings.learner)(settings.learner, interface, rng)
        super().__init__(settings, interface, rng)
        self.limits = self.inner.limits
        self._span = span = settings.learner.span
        self._replay = None
        if isinstance(self.inner, OffPolicyLearner):
            self._replay = self.inner.replay
            self.inner.transforms += (self.with_imitation_rewards,)
        elif settings.learner.memory:
            # The discriminator's memory is never stored, so it needs a burn-in with any learner.
            self._span = SequenceSpec(-(-span.length // 2), span.length)
        self._rollout = LatestRollout(interface, self._span)
        self.dataset: Dataset | None = None
        self._is_due = False
        self._expert_rate = 0.0
        """The expert's terminations per step."""
        self._recent = np.zeros(2)
        """Exponentially decaying counts of the policy's terminations and steps."""
        self._owed = float(_STEPS_AT_ONCE)

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        return self.inner.policy

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    @property
    def has_a_report(self) -> bool:
        return self.inner.has_a_report

    def report(self) -> Metrics:
        return super().report() | self.inner.report()

    def adopt(self, policy: Policy) -> None:
        self.inner.adopt(policy)

    def begin_with(self, policy: Policy, scheduled: Scheduled) -> None:
        self.inner.begin_with(policy, scheduled)

    def prepare(self, task: Task) -> None:
        if self.dataset is None or self._is_due:
            demonstrations = from_setting(self.settings.demonstrations)
            dataset = dataset_of(demonstrations, self.interface)
            dataset, self.inner.policy = anchored_to(dataset, self.policy)
            ended = endings(demonstrations, task.time_limit(), task.has_a_simulator)
            self._expert_rate = int(ended.sum()) / dataset.size
            self.dataset, self._is_due = dataset, False

    def begin_a_new_task(self) -> None:
        super().begin_a_new_task()
        self.inner.begin_a_new_task()

    def reread(self) -> None:
        self._is_due = True

    def with_imitation_rewards(self, batches: Batch) -> Batch:
        logits = np.asarray(_logits(self.state, Batch(batches.view, batches.action)))
        own_rate = float(self._recent[0] / max(self._recent[1], 1))
        return batches._replace(reward=imitation_reward(logits, self._expert_rate, own_rate))

    def learn(self, trajectory: Trajectory, scheduled: Scheduled, rng: np.random.Generator) -> None:
        self._rollout.replace(trajectory)
        ended, steps = (trajectory.terminated & trajectory.valid).sum(), int(trajectory.valid.sum())
        self._recent = self._recent * math.exp(-steps / _RECENT_STEPS) + [ended, steps]
        self._owed += steps / self.settings.discriminator_interval
        while self._owed >= _STEPS_AT_ONCE:
            self._owed -= _STEPS_AT_ONCE
            self._train_discriminator(scheduled, rng)
        trajectory = self._rollout.with_rewards_of(self.with_imitation_rewards)
        self.totals.latest = {"imitation_reward": float(trajectory.reward.sum() / steps)}
        self.inner.settings = self.settings.learner
        self.inner.learn(trajectory, scheduled, rng)

    def _train_discriminator(self, scheduled: Scheduled, rng: np.random.Generator) -> None:
        """Trains the discriminator on replay, or on the last rollout if replay has no steps."""
        assert self.dataset is not None
        sizes = _STEPS_AT_ONCE, self.settings.discriminator_batch_size, self._span
        own = sample(self._replay or self._rollout, *sizes, rng)
        expert = sample(self.dataset, *sizes, rng)
        mix = rng.random((*own.action.shape[:2], 1), np.float32)
        pairs = expert, own._replace(noise=mix)
        state, results = _train(self.algorithm(scheduled), self.state, pairs, key_words(rng))
        if (metrics := self.accepted(results)) is not None:
            self.state = state
            self.totals.sums.update(metrics)
            self.totals.updates += 1

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "learner": self.inner.snapshot(),
            "dataset": self.dataset and self.dataset.snapshot(),
            "expert_rate": self._expert_rate,
            "recent": self._recent,
            "owed": self._owed,
            "rollout": self._rollout.snapshot(),
        }

    def restore(self, snapshot: dict[str, Any], saved_settings: GAIL) -> None:
        super().restore(snapshot, saved_settings)
        self.inner.restore(snapshot["learner"], saved_settings.learner)
        self.dataset = snapshot["dataset"] and Dataset.restore(snapshot["dataset"])
        self._expert_rate, self._owed = float(snapshot["expert_rate"]), float(snapshot["owed"])
        self._recent = snapshot["recent"]
        self._rollout.restore(snapshot["rollout"])
