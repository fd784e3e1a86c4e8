"""Additions: parts that change what any algorithm learns from, and that may have their own weights.

An addition can change rewards, in rollouts and in sampled steps, and can add a term to the policy's
loss. Its learner calls it, reports its metrics and saves it, so no algorithm needs to know of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.learners.health import Health
from tenon.policy.policy import Policy
from tenon.replay.batch import Batch, Source
from tenon.replay.latest_rollout import LatestRollout
from tenon.replay.sources import Draw
from tenon.replay.trajectory import Trajectory
from tenon.replay.transforms import Transform
from tenon.settings import Settings
from tenon.settings.algorithm import SequenceSpec
from tenon.spaces.interface import Interface

T = TypeVar("T", Batch, Trajectory)
Metrics = dict[str, float]
Scheduled = Mapping[str, float]
"""The current value of each setting that may follow a schedule.

After `start_from` it also has `handover`, the fraction of each update that is applied to the
policy, and sometimes `hold`. With `curiosity="when_needed"` it has `CALL_LEFT`.
"""
CALL_LEFT = "call_left"
"""The key of the share of the `learn` call's steps that are still to come."""

BONUS = "tenon/bonus"
"""The key in `extras` of a reward that is added after scaling, and that no statistic sees."""


def with_bonus(steps: T, bonus: np.ndarray) -> T:
    return steps._replace(extras={**steps.extras, BONUS: steps.extras.get(BONUS, 0) + bonus})


class Task(Protocol):
    """The questions that a learner may ask about its environment."""

    @property
    def has_a_simulator(self) -> bool: ...

    def time_limit(self) -> int | None: ...

    def method(self, name: str) -> Callable[..., Any] | None: ...


class Owner(Protocol):
    """What an addition may use of its learner."""

    policy: Policy
    state: Any
    health: Health
    all_settings: Settings

    @property
    def stored_steps(self) -> Source | None:
        """The replay buffer, if there is one and it holds any steps."""


class Addition:
    """The base class of additions. Each method does nothing unless it is overridden."""

    name: ClassVar[str]
    """The key under which a checkpoint holds its snapshot."""
    needs_rollouts: ClassVar[bool] = False
    """Whether it must see each rollout before the update, so the two can't be compiled together."""
    replaces_rewards: ClassVar[bool] = False
    """Whether the learner never sees the environment's rewards."""
    is_searching = False
    """Whether it is leading the policy to new states, in search of a reward."""
    has_set_offsets = False
    """Whether it has fixed the policy's observation offsets, so that no rollout may change them."""

    @property
    def moves_the_target(self) -> bool:
        """Whether the rewards that it adds now change too fast for a critic to follow."""
        return False

    def prepare(self, owner: Owner, task: Task) -> Policy:
        """Loads whatever it needs before learning, and returns the policy to go on with."""
        return owner.policy

    def reread(self) -> None:
        """Makes the next `prepare` reload the data that a restored addition already holds."""

    def adopt(self, policy: Policy) -> None:
        """Notes that the learner now starts from this policy."""

    def begin_a_new_task(self) -> None:
        """Forgets what applied only to the previous task."""

    def rescale_choices(self, factors: np.ndarray) -> None:
        """Notes that a new authority has multiplied the policy's choices by `factors`."""

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        """Sees a rollout before the learner's update, and trains its own weights."""

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        """Returns the rollout that `learn` just saw, changed as `transform` changes sampled steps.

        An on-policy learner learns from the result. An off-policy learner only folds it into its
        statistics, and stores the original.
        """
        return rollout

    def transform(self, draw: Draw, rng: np.random.Generator) -> Transform | None:
        """Returns a function that changes the steps that were sampled in `draw`."""
        return None

    def loss_term(self, scheduled: Scheduled) -> Partial | None:
        """Returns a function `(algorithm, actor, batch)` to add to the policy's loss.

        It gives one number, or one for each row. It runs inside the compiled update, so pass
        weights as the `Partial`'s arguments.
        """
        return None

    def report(self) -> Metrics:
        """Ends the iteration, and returns its metrics."""
        return {}

    def snapshot(self) -> Any:
        """Returns its state as arrays and plain data, or None if it has none."""

    def restore(self, snapshot: Any) -> None:
        """Restores what `snapshot` returned."""


class RewardAddition(Addition, ABC):
    """An addition whose learnt rewards are added to the environment's, or replace them.

    Replayed steps get them anew each time that they are sampled.
    """

    needs_rollouts = True

    def __init__(self, interface: Interface, span: SequenceSpec) -> None:
        self.rollout = LatestRollout(interface, span)

    @abstractmethod
    def rewards(self, steps: Batch) -> np.ndarray:
        """Returns its reward for each step's view and action, with the axes `[batch, row]`."""

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        """Extend it to train on samples of `self.rollout` or `owner.stored_steps`."""
        self.rollout.replace(rollout)

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        return self._with(rollout, self.rollout.for_each_step(self.rewards))

    def transform(self, draw: Draw, rng: np.random.Generator) -> Transform:
        return lambda steps: self._with(steps, self.rewards(steps))

    def snapshot(self) -> dict[str, Any]:
        return {"rollout": self.rollout.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.rollout.restore(snapshot["rollout"])

    def _with(self, steps: T, rewards: np.ndarray) -> T:
        return steps._replace(reward=rewards if self.replaces_rewards else steps.reward + rewards)


class Updater(NamedTuple):
    """Runs an algorithm's update inside a compiled call, with the additions' loss terms."""

    terms: tuple[Partial, ...] = ()
    share: Any = None
    """During a handover, the fraction of each update that is applied to the policy."""

    def __call__(self, algorithm: Any, state: Any, batch: Any, key: Array) -> tuple[Any, Any]:
        for term in self.terms:
            algorithm = algorithm.with_loss_term(Partial(term, algorithm), batch)
        updated, metrics = algorithm.update(state, batch, key)
        if self.share is None:
            return updated, metrics
        old, new = (
            {x: getattr(each, x) for x in algorithm.policy_fields} for each in (state, updated)
        )
        partly = jax.tree.map(lambda a, b: a + self.share * (b - a), old, new)
        return updated._replace(**partly), metrics
