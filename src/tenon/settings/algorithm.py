"""The settings that algorithms share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tenon.settings.declaring import Auto, Settings, setting
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import AUTO, FRACTION, OFF, POSITIVE, SWITCH, count, one_of, several

Activation = Literal["tanh", "relu"]
Family = Literal["gaussian", "squashed", "beta"]
PictureLayout = Literal["channels_first", "channels_last"]

_LAYOUT = one_of("channels_first", "channels_last")


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings):
    """An algorithm that trains a policy's network itself."""

    defaults_after_start: ClassVar[Mapping[str, Any]] = {}
    """The defaults that differ with `start_from`."""

    defaults_for_screens: ClassVar[Mapping[str, Any]] = {"hidden": (), "activation": "relu"}
    """Those that differ for large pictures, whose encoder ends in a wide layer of its own."""

    learning_rate: float | Linear = setting(
        Linear(3e-4, 3e-5), scheduled(POSITIVE), "Adam's step size"
    )
    max_grad_norm: float | None = setting(
        0.5, POSITIVE | OFF, "a longer gradient is scaled down to this length"
    )
    network: Literal["mlp", "cnn"] | Auto = setting(
        "auto",
        AUTO | one_of("mlp", "cnn"),
        "cnn gives pictures a convolutional encoder; mlp flattens them",
        structural=True,
    )
    picture_layout: PictureLayout | tuple[PictureLayout, ...] | Auto | None = setting(
        "auto",
        AUTO | OFF | _LAYOUT | several(_LAYOUT, "a list with one for each picture"),
        "where a picture's channels are",
        structural=True,
    )
    hidden: tuple[int, ...] = setting(
        (64, 64),
        several(count(1, 16_384), "a list of up to 64 widths from 1 to 16,384, such as 64,64"),
        "the widths of the hidden layers",
        structural=True,
    )
    activation: Activation = setting(
        "tanh", one_of("tanh", "relu"), "the hidden layers' nonlinearity", structural=True
    )
    normalize_observations: bool = setting(
        True, SWITCH, "standardize observations by their running statistics", structural=True
    )

    subtract_background: bool = setting(
        False, SWITCH, "centre each pixel of a picture on its own mean", structural=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        switch = "normalize_observations"
        self._require_default("subtract_background", self.normalize_observations, switch)

    @property
    def needs_context(self) -> bool:
        """Whether a critic is to see more of a game than the policy does."""
        return False


@dataclass(frozen=True, kw_only=True)
class Reinforcement(Algorithm):
    """An algorithm that learns from the rewards of its own play."""

    gamma: float = setting(0.99, FRACTION, "the discount for each step")
    rollout_steps: int | Auto = setting(
        "auto", AUTO | count(1, 10**7), "steps in each environment between updates"
    )
    normalize_rewards: bool = setting(
        True, SWITCH, "divide rewards by the running spread of discounted returns"
    )
    restore_environments: bool = setting(
        True,
        SWITCH,
        "on resuming, repeat the open episodes' actions; turn it off for a real device",
    )
    step_timeout: float | None = setting(
        None, POSITIVE | OFF, "the seconds after which a worker's step or reset is an error"
    )
    handover_steps: int | Auto | None = setting(
        "auto",
        AUTO | count() | OFF,
        "after start_from, the steps over which learning takes the policy over",
        structural=True,
    )


@dataclass(frozen=True, kw_only=True)
class StochasticAlgorithm(Algorithm):
    """An algorithm whose policy is a probability distribution over actions."""

    distribution: Family | Auto | None = setting(
        "auto",
        AUTO | one_of("gaussian", "squashed", "beta") | OFF,
        "the distribution of bounded continuous actions",
        structural=True,
    )
