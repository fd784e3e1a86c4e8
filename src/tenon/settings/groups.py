"""Typed views of resolved settings, for code that serves every algorithm.

Each algorithm declares only the settings that it has. A group has the same fields for all of them,
and its defaults say how an algorithm without such a setting behaves.
"""

from typing import NamedTuple, TypeVar

from tenon.settings.code import Code
from tenon.settings.declaring import Settings
from tenon.settings.imitation import core
from tenon.settings.limits import Limits
from tenon.settings.schedules import Linear


class NetworkGroup(NamedTuple):
    """The settings that shape the networks, besides those that every policy has."""

    layer_norm: bool = False
    actor_layer_norm: bool = False
    weight_norm: bool = False
    critic_hidden: tuple[int, ...] | None = None
    value_atoms: int | None = None
    linear_prior: bool = False
    stacked_frames: bool = False
    pull_to_best: bool = False
    saturation_push: bool = False


class RewardGroup(NamedTuple):
    """The settings that say what is learnt from."""

    center_rewards: bool = False
    limits: Limits | None = None
    weigh_calm_rollouts: bool = False
    rest_when_mastered: bool = False
    hindsight: bool = False
    cloning_weight: float | None = None
    addition: Code | None = None


class ExplorationGroup(NamedTuple):
    """The settings that say how a learner acts, above all in its first steps."""

    warmup_steps: int = 0
    noise_hold: int | None = None
    noise_color: float = 0.0
    curiosity: Linear | str | None = None
    pretrain_updates: int | None = None
    handover_steps: int | None = None
    leeway: float | None = None


class GameGroup(NamedTuple):
    """The settings that lead a policy to a game's equilibrium, and have it play that."""

    magnet: Linear | float | None = None
    mixed_strategy: bool = False
    least_chance: float = 0.0


class RunGroup(NamedTuple):
    """The settings that say how the environments are run."""

    rollout_steps: int = 0
    overlap: bool = False
    restore_environments: bool = False
    step_timeout: float | None = None
    max_failure_rate: float | None = None


G = TypeVar("G", NetworkGroup, RewardGroup, ExplorationGroup, GameGroup, RunGroup)


def group(kind: type[G], settings: Settings) -> G:
    """Returns one group of the settings. Under GAIL, they are those of its learner."""
    values = vars(core(settings))
    return kind(**{name: values[name] for name in kind._fields if name in values})
