"""Loads and stores a learner's `data`. Checkpoints include it, like the replay buffer."""

from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from tenon.datasets.demonstrations.demonstrations import from_setting
from tenon.datasets.demonstrations.fitting import log_of
from tenon.datasets.held_out import evenly, held_out_episodes
from tenon.datasets.log import Log
from tenon.datasets.variation import Variation, never_varied
from tenon.errors import TenonError
from tenon.learners.additions import Task
from tenon.learners.health import Health
from tenon.learners.rare_rewards import watch_rewards
from tenon.learners.statistics import anchored_to, with_prior_of, with_statistics_of_log
from tenon.policy.policy import Policy
from tenon.replay.buffer import ReplayBuffer
from tenon.replay.sources import Draw
from tenon.settings.groups import RewardGroup, group
from tenon.settings.offline import IQL
from tenon.spaces.interface import Interface

_JUDGED_ROWS = 1024


class Split(NamedTuple):
    """A log's division into training rows and held-out rows, for offline learning."""

    training: np.ndarray
    judged: np.ndarray
    """A sample of the held-out rows, `[batch, sequence]`."""
    returns: np.ndarray
    """The discounted returns that really followed the `judged` rows."""
    possible_values: tuple[float, float]


class LoggedData:
    """The logged steps of the setting `data`, which are a `SampleSource`."""

    log: Log | None = None
    replay: ReplayBuffer
    is_due = False
    """Whether the next `prepare` must reload the source, even though it is already loaded."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface

    @property
    def share(self) -> float:
        return float(self._settings.data_share)

    @property
    def has_masks(self) -> bool:
        return self.log is not None and self.log.view.mask is not None

    def prepare(
        self, settings: Any, policy: Policy, task: Task, health: Health, is_offline: bool = True
    ) -> Policy:
        """Loads the data, and returns the policy with its statistics and linear prior fitted.

        Unless `is_offline`, an existing prior is kept, so that an acting policy never changes
        abruptly.
        """
        if settings.data is None or (self.log is not None and not self.is_due):
            return policy
        time_limit = task.time_limit if task.has_a_simulator else None
        log = log_of(from_setting(settings.data, "data"), self._interface, time_limit)
        log, policy = anchored_to(log, policy)
        if not eqx.tree_equal(log, self.log):
            policy = with_statistics_of_log(log, policy, settings)
            policy = with_prior_of(log, np.flatnonzero(log.acted), policy, is_offline)
            rows, origins = np.flatnonzero(log.acted), policy.observations.origins()
            self._interface.note(log.view.observation, rows, origins)
            self._hold(log, settings)
            self._watch(log, health)
        self.is_due = False
        return policy

    def _watch(self, log: Log, health: Health) -> None:
        settings = self._settings
        if settings.reward_bounds is None:
            watch_rewards(log.reward[log.acted], health)
        is_offline = isinstance(settings, IQL) or group(RewardGroup, settings).cloning_weight
        if is_offline and self.variation is not None and self.variation.is_narrow:
            health.warn_once("variation", never_varied(self.variation.shares.max()))

    @cached_property
    def variation(self) -> Variation | None:
        return self.log and self.log.variation()

    def require_masks_to_agree(self, task_has_masks: bool) -> None:
        if self.log is not None and self.has_masks != task_has_masks:
            has, lacks = ("data", "the environment")[:: 1 if self.has_masks else -1]
            raise TenonError(
                f"There are masks in {has} and none in {lacks}, so targets would value actions "
                "that are forbidden. Give both their masks."
            )

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Draw:
        return self.of_rows(self.replay.draw(shape, rng))

    def of_rows(self, rows: np.ndarray) -> Draw:
        return Draw(self.replay, rows, np.ones(rows.shape, np.float32), is_logged=True)

    @cached_property
    def split(self) -> Split:
        log, settings = self.log, self._settings
        assert log is not None
        held_out = held_out_episodes(log.start, settings.held_out)
        size = settings.span.count_for(settings.batch_size)
        judged = evenly(np.flatnonzero(log.acted & held_out), _JUDGED_ROWS // settings.span.length)
        judged = np.resize(judged, (-(-len(judged) // size), size))
        worth = settings.gamma, settings.reward_bounds
        returns = log.returns(judged.ravel(), *worth) if judged.size else np.zeros(0)
        training = np.flatnonzero(log.acted & ~held_out)
        return Split(training, judged, returns, log.possible_values(*worth))

    def rescale_choices(self, factors: np.ndarray) -> None:
        if self.log is not None:
            action = (self.log.action * factors).clip(-1, 1)
            self._hold(self.log._replace(action=action), self._settings)

    def snapshot(self) -> dict[str, Any] | None:
        return self.log and self.log.snapshot()

    def restore(self, snapshot: dict[str, Any] | None, settings: Any) -> None:
        if snapshot is not None and settings.data is not None:
            self._hold(Log.restore(snapshot), settings)

    def _hold(self, log: Log, settings: Any) -> None:
        self.log, self._settings = log, settings
        self.replay = log.as_replay(self._interface, settings.reward_bounds)
        for cached in ("split", "variation"):
            vars(self).pop(cached, None)
