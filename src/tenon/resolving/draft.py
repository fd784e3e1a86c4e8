"""The task that settings are resolved for, and the settings while they are being resolved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tenon.datasets.variation import Sample, Variation, variation_of
from tenon.dynamics.needs import PolicyNeeds
from tenon.policy.policy import Policy
from tenon.resolving.logs import log_in, sample_from
from tenon.settings import PolicySettings, Settings, core
from tenon.settings.budget import Budget
from tenon.settings.control import Control
from tenon.settings.declaring import assuming, by_name
from tenon.spaces.context import Context
from tenon.spaces.interface import Interface, SpacePair
from tenon.spaces.table_record import TableRecord


class FirstAgent(NamedTuple):
    """The agent that was passed as `start_from`."""

    settings: Settings
    interface: Interface
    policy: Policy
    critic_settings: Mapping[str, Any] = {}
    """The settings with which its own algorithm can take over its critics, if it brings any."""


@dataclass(frozen=True)
class Task:
    """All that a default may depend on, besides the other settings."""

    spaces: SpacePair
    slots: int
    """The number of environments, times the agents in each that share the learner."""
    is_a_game: bool = False
    in_self_play: bool = False
    takes_turns: bool = False
    has_a_simulator: bool = True
    stacks_frames: bool = False
    """Whether the environment's own observations are stacks of frames."""
    model: PolicyNeeds | None = None
    """What a policy needs, if the environment is a fitted model."""
    context: Context | None = None
    budget: Budget | None = None
    table: TableRecord | None = None
    source: FirstAgent | None = None
    control: Control = field(default_factory=Control)

    def interface(self, settings: PolicySettings, **others: Any) -> Interface:
        """Returns how a policy with these settings reads the observations and gives actions."""
        given: Any = {"budget": self.budget, "table": self.table, "control": self.control}
        return Interface(*self.spaces, settings, self.context, **given | others)


class Draft:
    """A request, with the values that the rules have chosen for it so far."""

    def __init__(self, request: Settings, task: Task) -> None:
        self.request, self.task = request, task
        self.values: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        self._asked = by_name(request)

    @cached_property
    def settings(self) -> Any:
        """The policy's settings so far, with usual values where none is chosen yet."""
        return core(assuming(self.request, self.values))

    @cached_property
    def interface(self) -> Interface:
        """How those settings would read the task's observations and actions."""
        return self.task.interface(self.settings)

    @cached_property
    def sample(self) -> Sample | None:
        """Some steps of the log, unless there is none or it can't be judged."""
        log = log_in(self.request)
        return None if log is None else sample_from(log, self.interface)

    @cached_property
    def variation(self) -> Variation | None:
        return self.sample and variation_of(self.sample)

    def is_open(self, name: str) -> bool:
        """Says whether there is such a setting, and neither the user nor a rule has given it."""
        return name not in self.values and self._asked.get(name) == "auto"

    def choose(self, values: Mapping[str, Any], reason: str) -> None:
        """Takes those of the values whose settings are still open."""
        if taken := {name: value for name, value in values.items() if self.is_open(name)}:
            self.values |= taken
            self.reasons |= dict.fromkeys(taken, reason)
            vars(self).pop("settings", None)
            vars(self).pop("interface", None)
