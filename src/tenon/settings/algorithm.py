"""The settings that algorithms share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from tenon.errors import TenonError
from tenon.settings.code import Code, code
from tenon.settings.declaring import Auto, Settings, automatic, setting
from tenon.settings.exploration import CURIOSITY, NOISE_COLOR
from tenon.settings.limits import GAINS, LIMITS
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import (
    AUTO,
    FRACTION,
    NUMBER,
    OFF,
    POSITIVE,
    SHARE,
    SWITCH,
    TEXT,
    Kind,
    count,
    number,
    one_of,
    several,
    words,
)

Activation = Literal["tanh", "relu", "elu", "leaky_relu", "silu"]
Family = Literal["gaussian", "squashed", "beta"] | Code
ImageLayout = Literal["channels_first", "channels_last"]

WIDTHS = several(count(1, 16_384), "a list of up to 64 widths from 1 to 16,384, such as 64,64")
_LAYOUT = one_of("channels_first", "channels_last")
_OF_CONTINUOUS_ACTIONS = (
    *("distribution", "continuous_entropy", "bins"),
    *("exploration_noise", "target_noise", "target_noise_clip"),
)
_ITEMS = words(true=True, false=False, none=None) | several(TEXT, "a key, or a list of keys")
_NETWORK = OFF | code("an Equinox module, or a class or function that makes one")


def _interval(value: Any) -> tuple[float, float]:
    low, high = several(NUMBER, "", 2).parse(value)
    if low >= high:
        raise ValueError(value)
    return low, high


_INTERVAL = Kind("a low and a high number, such as -10,10", _interval)


class SequenceSpec(NamedTuple):
    """The shape of the training sequences. Without memory, a sequence is one step."""

    length: int = 1
    burn_in: int = 0
    """The number of preceding steps that only warm up the recurrent state."""

    def count_for(self, steps: int) -> int:
        return -(-steps // self.length)


def burn_in_setting(default: int) -> Any:
    meaning = "steps before a sequence that only bring the memory up to date"
    return setting(default, count(0, 4096), meaning)


def held_out_setting(structural: bool = False) -> Any:
    share = number("a number above 0 and at most 0.5", lambda value: 0 < value <= 0.5)
    meaning = "the share of the data that only judges offline learning"
    return setting(0.1, share | OFF, meaning, structural=structural)


def linear_prior_setting() -> Any:
    meaning = "the policy is a line that is fitted to the log, plus a small learnt correction"
    return automatic(False, SWITCH, meaning, structural=True)


def critic_hidden_setting() -> Any:
    meaning = "the widths of the critics' layers, if not hidden"
    return automatic(None, OFF | WIDTHS, meaning, structural=True)


def critic_only_setting() -> Any:
    meaning = "keys of the observation that the critic sees and the policy doesn't"
    return automatic((), several(TEXT, "a list of keys", 1024), meaning, structural=True)


@dataclass(frozen=True, kw_only=True)
class PolicySettings(Settings):
    """The settings of an algorithm that trains a policy network directly."""

    acts_on_values: ClassVar[bool] = False
    """Whether the policy's network is a Q-network."""
    info_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of a step's `info` whose numbers are stored with transitions, as `extras`."""

    learning_rate: float | Linear = automatic(
        Linear(3e-4, 3e-5), scheduled(POSITIVE), "Adam's step size"
    )
    max_grad_norm: float | None = automatic(
        0.5, POSITIVE | OFF, "a longer gradient is scaled down to this length"
    )
    network: Literal["mlp", "cnn", "board"] | Auto = setting(
        "auto",
        AUTO | one_of("mlp", "cnn", "board"),
        "cnn gives images a convolutional encoder; board keeps every cell of a grid; mlp flattens",
        structural=True,
    )
    picture_layout: ImageLayout | tuple[ImageLayout, ...] | Auto | None = setting(
        "auto",
        AUTO | OFF | _LAYOUT | several(_LAYOUT, "a list with one for each image"),
        "where an image's channels are",
        structural=True,
    )
    hidden: tuple[int, ...] = automatic(
        (64, 64), WIDTHS, "the widths of the hidden layers", structural=True
    )
    activation: Activation = automatic(
        "tanh", one_of(*get_args(Activation)), "the hidden layers' nonlinearity", structural=True
    )
    normalize_observations: bool = automatic(
        True, SWITCH, "standardize observations by their running statistics", structural=True
    )
    robust_normalization: bool = automatic(
        True, SWITCH, "withstand offsets, tiny units and outliers in observations", structural=True
    )
    clip_observations: float | None = automatic(
        None,
        POSITIVE | OFF,
        "clip standardized observations at this size, where they would be compressed",
        structural=True,
    )
    subtract_background: bool = automatic(
        False, SWITCH, "centre each pixel of an image on its own mean", structural=True
    )

    ordinal: bool | Auto | None = setting(
        "auto",
        AUTO | OFF | SWITCH,
        "choose the values of an integer Box by a distribution that knows their order",
        structural=True,
    )

    memory: Literal["gru", "lstm"] | None = automatic(
        None, one_of("gru", "lstm") | OFF, "a recurrent layer: gru or lstm", structural=True
    )
    memory_size: int = automatic(64, count(1, 4096), "that layer's width", structural=True)
    sequence_length: int = setting(
        16, count(1, 4096), "consecutive steps that a memory learns from in one piece"
    )
    frame_stack: int | None = automatic(
        None, count(2, 1024) | OFF, "how many of the last observations to show", structural=True
    )

    max_elements: int | Auto | None = setting(
        "auto",
        AUTO | count(1, 2**20) | OFF,
        "the most elements of a Sequence, or nodes of a Graph",
        structural=True,
    )
    max_edges: int | Auto | None = setting(
        "auto", AUTO | count(1, 2**22) | OFF, "the most edges of a Graph", structural=True
    )
    max_text_bytes: int | Auto | None = setting(
        "auto", AUTO | count(1, 2**20) | OFF, "the longest text, as UTF-8", structural=True
    )
    pooling: Literal["plain", "attention"] | Auto | None = setting(
        "auto",
        AUTO | one_of("plain", "attention") | OFF,
        "attention lets a Sequence's elements see each other before they are pooled",
        structural=True,
    )
    ordered: bool = automatic(
        False, SWITCH, "the order of a Sequence's elements matters", structural=True
    )
    message_rounds: int | Auto | None = setting(
        "auto", AUTO | count(1, 64) | OFF, "how many edges far a node sees", structural=True
    )

    items: bool | str | tuple[str, ...] | None = automatic(
        None,
        _ITEMS,
        "the keys of what the action picks from, or has an element for",
        structural=True,
    )
    item_layers: int = automatic(
        1, count(0, 16), "the layers of attention between the items", structural=True
    )

    encoder: Any = automatic(
        None, _NETWORK, "your own module from an observation to features", structural=True
    )
    torso: Any = automatic(
        None, _NETWORK, "your own module between the features and the head", structural=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("clip_observations", "subtract_background"):
            self._require_default(name, self.normalize_observations, "normalize_observations")
        for name in ("memory_size", "sequence_length", "burn_in"):
            if hasattr(self, name):
                self._require_default(name, unless=self.memory, switch="memory")
        self._require_default("item_layers", unless=self.items, switch="items")
        for name in ("encoder", "torso"):
            if self.items and "auto" not in (self.items, own := getattr(self, name)) and own:
                raise TenonError(
                    f"items can't go with your own {name}, whose features belong to no one item. "
                    "Leave one out."
                )

    @property
    def span(self) -> SequenceSpec:
        if self.memory in (None, "auto"):
            return SequenceSpec()
        return SequenceSpec(self.sequence_length, getattr(self, "burn_in", 0))

    @property
    def hidden_keys(self) -> tuple[str, ...]:
        """The keys of the observation that the policy doesn't see."""
        return getattr(self, "critic_only", ())

    def is_ordinal(self, has_many_values: bool) -> bool:
        """Returns whether to give an integer Box an ordinal distribution.

        With "auto", a wide range is ordinal unless the user gave a setting that only continuous
        actions have, which shows that they want it treated as continuous.
        """
        if self.ordinal != "auto" or not has_many_values:
            return self.ordinal is True
        return all(getattr(self, name, None) in ("auto", None) for name in _OF_CONTINUOUS_ACTIONS)

    @property
    def totalled_keys(self) -> tuple[str, ...]:
        """The keys of `info` whose episode totals are reported."""
        return ()

    def require_a_sequence_in(self, name: str, size: int | Auto, length: int) -> None:
        if size != "auto" and size < length:
            raise TenonError(
                f"{name}={size} is less than one sequence of {length} steps. Raise it, or lower "
                "sequence_length."
            )

    @property
    def needs_context(self) -> bool:
        """Whether the critic sees more of a game's state than the policy does."""
        return False


@dataclass(frozen=True, kw_only=True)
class RLSettings(PolicySettings):
    """The settings of an algorithm that learns from rewards by acting in an environment."""

    default_rollout: ClassVar[int]
    """The default number of steps between updates, summed over all environments."""

    gamma: float = setting(0.99, FRACTION, "the discount for each step")
    rollout_steps: int | Auto = setting(
        "auto", AUTO | count(1, 10**7), "steps in each environment between updates"
    )
    normalize_rewards: bool = setting(
        True, SWITCH, "divide rewards by the running spread of discounted returns"
    )
    center_rewards: bool = setting(
        True, SWITCH, "take a large mean off them, where that keeps the task", structural=True
    )
    reward_bounds: tuple[float, float] | None = setting(
        None, OFF | _INTERVAL, "clip the rewards that are learnt from, which changes the task"
    )
    curiosity: bool | float | Linear | str | None = automatic(
        None, CURIOSITY, "the first weight of a fading reward for novelty, or true, or when_needed"
    )
    addition: Any = setting(
        None,
        OFF | code("a subclass of tenon.extend.Addition"),
        "your own intrinsic reward or auxiliary loss",
        structural=True,
    )
    noise_color: float | str = setting(
        0.0, NOISE_COLOR, "how exploration noise is correlated in time: white, pink, red or 0 to 2"
    )
    restore_environments: bool = setting(
        True,
        SWITCH,
        "on resuming, repeat the open episodes' actions; turn it off for a real device",
    )
    overlap: bool = setting(
        False, SWITCH, "collect each rollout while the one before it is learnt from"
    )
    step_timeout: float | None = setting(
        None, POSITIVE | OFF, "the seconds after which a worker's step or reset is an error"
    )
    max_failure_rate: float | None = setting(
        None, SHARE | OFF, "go on after a simulator fails, in up to this share of its steps"
    )
    handover_steps: int | None = automatic(
        None,
        count() | OFF,
        "after start_from or with data, the steps over which learning takes the policy over",
        structural=True,
    )
    limits: Mapping[str, float] | None = setting(
        None,
        OFF | LIMITS,
        "for keys of info, a bound on the mean of an episode's total",
        # Only the keys are structural, so a bound may change on loading.
        structural=lambda limits: list(limits or ()),
    )
    limit_gains: tuple[float, float, float] = setting(
        (0.5, 0.1, 0.25),
        GAINS,
        "the proportional, integral and derivative gains of the multipliers",
    )
    damp_limits: bool = setting(
        True, SWITCH, "lower those gains while a total swings about its bound"
    )
    info_metrics: tuple[str, ...] = setting(
        (),
        several(TEXT, "a list of keys", 1024),
        "keys of info whose totals to report",
        structural=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("limit_gains", "damp_limits"):
            self._require_default(name, unless=self.limits, switch="limits")

    @property
    def totalled_keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*(self.limits or ()), *self.info_metrics)))


@dataclass(frozen=True, kw_only=True)
class StochasticSettings(PolicySettings):
    """The settings of an algorithm whose policy is a probability distribution over actions."""

    default_distribution: ClassVar[str] = "gaussian"

    distribution: Any = setting(
        "auto",
        AUTO | one_of("gaussian", "squashed", "beta") | OFF | code("a class of your own"),
        "the distribution of bounded continuous actions",
        structural=True,
    )
    actor_layer_norm: bool = automatic(
        False, SWITCH, "normalize the policy's hidden layers", structural=True
    )
