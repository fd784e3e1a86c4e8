"""The base class of seats, and the seats that don't learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from tenon.distributions.mixed import MixedStrategy
from tenon.envs.kinds import name_of
from tenon.errors import TenonError
from tenon.learners import learner_for
from tenon.policy.policy import Policy
from tenon.rollout.baseline import Baseline
from tenon.rollout.players import Player, at_random
from tenon.rollout.policy_player import Manner, PolicyPlayer
from tenon.rollout.rules import FunctionPlayer
from tenon.runtime.arrays import to_arrays
from tenon.seats.parts import Parts, probe, saved_policy
from tenon.settings import PolicySettings, RandomPlayer, Settings, core
from tenon.settings.declaring import to_plain
from tenon.settings.groups import GameGroup, group
from tenon.settings.players import Name
from tenon.spaces.interface import Interface, SpacePair
from tenon.spaces.sizing import roomy

# Without a network, nothing needs to be read as an image.
_NO_NETWORK = PolicySettings(network="mlp")


class Assignment(NamedTuple):
    key: str
    """The key in the user's mapping. Fixed seats share one if their agents' spaces differ."""
    agents: Sequence[Name]


@dataclass(eq=False)
class Seat(ABC):
    kind: ClassVar[str]

    place: Assignment
    interface: Interface

    @property
    @abstractmethod
    def entry(self) -> Any:
        """The value that `agent.algorithm` shows for this seat."""

    @abstractmethod
    def player(self, deterministic: bool | None) -> Player:
        """Returns the seat's player. With None, a policy plays the strategy that it has learnt."""

    def explorer(self) -> Player:
        """Returns the player to use during training."""
        return self.player(deterministic=False)

    def config(self) -> dict[str, Any]:
        """Returns the seat's table for a config file."""
        return {"player": str(self)}

    def frozen(self, place: Assignment, origin: str) -> "Seat":
        """Returns a fixed seat for `place` that plays as this seat does now."""
        return replace(self, place=place)

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        place = {"key": self.place.key, "agents": list(self.place.agents)}
        return {"kind": self.kind, "place": place, "spaces": self.interface.snapshot()}

    def __str__(self) -> str:
        return self.kind


@contextmanager
def about(place: Assignment) -> Iterator[None]:
    """Prefixes errors in the block with the seat's key, in a game."""
    try:
        yield
    except TenonError as error:
        if not place.key:
            raise
        raise TenonError(f"For {place.key}: {error}") from error.__cause__


class PolicySeat(Protocol):
    """A seat that is played by a policy network."""

    interface: Interface

    @property
    def settings(self) -> Settings: ...

    @property
    def policy(self) -> Policy: ...

    def player(self, deterministic: bool | None) -> Player: ...


def manner_of_play(deterministic: bool | None, settings: Settings) -> Manner:
    return (mixed_strategy_of(settings) or True) if deterministic is None else bool(deterministic)


def mixed_strategy_of(settings: Settings) -> MixedStrategy | None:
    own = group(GameGroup, settings)
    return MixedStrategy(own.least_chance) if own.mixed_strategy else None


def plain_interface(spaces: SpacePair, agents: Sequence[Name]) -> Interface:
    """Returns the interface for a player without a network.

    In a single-agent environment it pads observations, so that they can be recorded as they are.
    """
    if None not in agents:
        return Interface(*spaces, _NO_NETWORK, pads=False)
    return recording_interface(spaces)


def recording_interface(spaces: SpacePair) -> Interface:
    return Interface(*spaces, roomy(spaces.observation, _NO_NETWORK))


def give_a_baseline(interface: Interface, rule: Callable[..., Any] | None) -> None:
    """Lets an interface that has an authority run its rule. Without the rule, it can't act."""
    interface.control = replace(interface.control, baseline=rule)
    interface.baseline = Baseline(rule, interface)


def saved_interface(snapshot: dict[str, Any], settings: Settings, parts: Parts) -> Interface:
    """Restores the interface of a seat that has a policy."""
    interface = Interface.restore(snapshot["spaces"], core(settings))
    interface.experience.restore(snapshot["experience"])
    if interface.control.authority is not None:
        give_a_baseline(interface, parts.function("baseline"))
    return interface


def policy_snapshot(
    settings: Settings, policy: Policy, interface: Interface, policy_only: bool
) -> dict[str, Any]:
    return {
        "algorithm": settings.name,
        "settings": to_plain(settings),
        "policy": to_arrays(policy),
        "probe": probe(policy, interface),
        "experience": interface.experience.snapshot(policy_only),
    }


def _saved_plain_interface(snapshot: dict[str, Any]) -> Interface:
    return plain_interface(SpacePair.restore(snapshot["spaces"]), snapshot["place"]["agents"])


@dataclass(eq=False)
class RandomSeat(Seat):
    kind = "random"

    def __post_init__(self) -> None:
        self._player = at_random(self.interface.actions)

    @property
    def entry(self) -> RandomPlayer:
        return RandomPlayer()

    def player(self, deterministic: bool | None) -> Player:
        return self._player

    @classmethod
    def restore(cls, snapshot: dict[str, Any], parts: Parts) -> Self:
        return cls(Assignment(**snapshot["place"]), _saved_plain_interface(snapshot))


@dataclass(eq=False)
class FunctionSeat(Seat):
    kind = "function"

    name: str
    function: Callable[..., Any] | None = None
    """None after loading, until the user supplies it again."""

    def __post_init__(self) -> None:
        self._player = self.function and FunctionPlayer(self.function, self.interface)

    @classmethod
    def of(cls, place: Assignment, interface: Interface, function: Callable[..., Any]) -> Self:
        return cls(place, interface, name_of(function), function)

    @property
    def entry(self) -> Any:
        return self.function or self.name

    def player(self, deterministic: bool | None) -> Player:
        if not isinstance(self._player, Player):
            key = self.place.key
            raise TenonError(
                f"{key or 'The agent'} was played by the function {self.name}, and a checkpoint "
                f"holds no code. Load it with parts={{{key!r}: function}}"
                + (f", or pass --seat {key}=FILE.py:name." if key else ".")
            )
        return self._player

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        return super().snapshot(policy_only) | {"name": self.name}

    @classmethod
    def restore(cls, snapshot: dict[str, Any], parts: Parts) -> Self:
        place, interface = Assignment(**snapshot["place"]), _saved_plain_interface(snapshot)
        if callable(function := parts.function(place.key)):
            return cls.of(place, interface, function)
        return cls(place, interface, snapshot["name"])

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class FrozenSeat(Seat):
    """A seat with another agent's fixed policy, which this agent's checkpoints include."""

    kind = "saved"

    settings: Settings
    policy: Policy
    origin: str

    def __post_init__(self) -> None:
        self._player = cache(partial(PolicyPlayer, self.policy, self.interface))

    @property
    def entry(self) -> str:
        return self.origin

    def player(self, deterministic: bool | None) -> Player:
        return self._player(manner_of_play(deterministic, self.settings))

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        ours = policy_snapshot(self.settings, self.policy, self.interface, policy_only=True)
        return super().snapshot(policy_only) | ours | {"origin": self.origin}

    @classmethod
    def restore(cls, snapshot: dict[str, Any], parts: Parts) -> Self:
        settings = parts.settings(snapshot)
        interface = saved_interface(snapshot, settings, parts)
        blank = learner_for(settings, interface, np.random.default_rng(0)).policy
        policy = saved_policy(blank, interface, snapshot)
        return cls(Assignment(**snapshot["place"]), interface, settings, policy, snapshot["origin"])

    def __str__(self) -> str:
        return self.origin
