"""The players of a game other than plain algorithms, and the matching of keys to agents."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from fnmatch import fnmatchcase
from typing import Any

from tenon.errors import TenonError, brief, nearest
from tenon.settings.declaring import Auto, Settings, setting
from tenon.settings.imitation import OfflineSettings
from tenon.settings.values import AUTO, FRACTION, count

Name = str | int | None
"""An agent's name in a game, or None for the only agent of a Gymnasium environment."""


@dataclass(frozen=True)
class RandomPlayer:
    """A player that picks uniformly among the legal actions, and doesn't learn."""


@dataclass(frozen=True)
class SelfPlay:
    """Trains an algorithm against itself, and against a pool of earlier snapshots of its policy.

    In each episode, one of the agents that `SelfPlay` controls is drawn at random to learn. Each of
    the others is played by a snapshot with the probability `pool_share`, and otherwise learns too.
    """

    algorithm: Settings
    _: KW_ONLY
    pool_size: int = setting(16, count(1, 1000), "the most earlier policies that are kept")
    pool_interval: int = setting(
        5000, count(), "decisions between snapshots, until the pool is full"
    )
    pool_share: float | Auto = setting(
        "auto", AUTO | FRACTION, "the chance that an opponent is an earlier policy"
    )

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, Settings) or isinstance(self.algorithm, OfflineSettings):
            raise TenonError(
                "SelfPlay takes an algorithm that learns by playing, such as tenon.PPO(), not "
                f"{brief(self.algorithm)}."
            )
        for name, declared in POOL_SETTINGS.items():
            value = declared.metadata["kind"].read(name, getattr(self, name))
            object.__setattr__(self, name, value)


POOL_SETTINGS = {each.name: each for each in fields(SelfPlay) if each.metadata}


def key_text(key: object) -> str:
    return "|".join(map(str, key)) if isinstance(key, tuple) else str(key)


def listed(names: Iterable[Name]) -> str:
    return ", ".join(map(str, names))


def assign(keys: Sequence[str], names: Sequence[Name]) -> dict[str, list[Name]]:
    """Returns the agents that each key covers.

    An agent goes to the key that names it, or else to the first pattern that matches it.
    """
    covered: dict[str, list[Name]] = {key: [] for key in keys}
    for name in names:
        naming = [key for key in keys if str(name) in (key, *key.split("|"))]
        if len(naming) > 1:
            raise TenonError(f"{name} is named by the keys {listed(naming)}. Name it once.")
        fitting = [key for key in keys if _fits(name, key)]
        for key in (naming or fitting)[:1]:
            covered[key].append(name)
    texts = [str(name) for name in names]
    for key, agents in covered.items():
        unknown = [each for each in key.split("|") if each not in texts and not _is_pattern(each)]
        if not agents or (unknown and key not in texts):
            culprit = unknown[0] if unknown else key
            raise TenonError(
                f"The key {brief(culprit)} covers no agent that isn't seated already."
                f"{nearest(culprit, texts) if unknown else ''} The agents are: {listed(names)}."
            )
    return covered


def matching(given: object, names: Sequence[Name]) -> list[Name]:
    """Returns the agents that match a name, a glob pattern, or several of those."""
    if list(names) == [None]:
        raise TenonError(f"name={brief(given)} is for games, and this is one agent. Leave it out.")
    if named := [name for name in names if str(name) == str(given)]:
        return named
    key = key_text(tuple(given) if isinstance(given, list) else given)
    for part in key.split("|"):
        if not any(_fits(name, part) for name in names):
            raise TenonError(
                f"There is no agent {brief(part)}.{nearest(part, map(str, names))} "
                f"The agents are: {listed(names)}."
            )
    return [name for name in names if _fits(name, key)]


def _fits(name: Name, key: str) -> bool:
    return any(str(name) == each or fnmatchcase(str(name), each) for each in key.split("|"))


def key_for(agents: Sequence[Name], names: Sequence[Name]) -> str:
    """Returns a short key that matches `agents` and none of the other `names`."""
    if len(agents) > 1:
        first = str(agents[0])
        for length in range(len(first), -1, -1):
            prefix = first[:length]
            fits = [name for name in names if str(name).startswith(prefix)]
            if fits == list(agents) and not _is_pattern(prefix):
                return "*" if len(fits) == len(names) else f"{prefix}*"
    return key_text(tuple(agents))


def _is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[")


def share_out(
    changes: Mapping[Any, Any], known: Mapping[str, Collection[str]]
) -> dict[str, dict[str, Any]]:
    """Distributes changed settings among learners. `known` has each learner's setting names.

    A setting goes to every learner that has it. A mapping goes to the learner whose key it is
    under.
    """
    shares: dict[str, dict[str, Any]] = {key: {} for key in known}
    for name, value in changes.items():
        if name == "limits" or not isinstance(value, Mapping):
            # If no learner has it, the first one gets it, and its error suggests a similar name.
            takers = [key for key in known if name in known[key]] or [*known][:1]
            if not takers:
                raise TenonError(f"{name} can't apply, since no seat learns. Leave it out.")
            for key in takers:
                shares[key].setdefault(name, value)
        elif key_text(name) in known:
            shares[key_text(name)].update(value)
        else:
            raise TenonError(
                f"No learner has the key {brief(name)}.{nearest(name, known)} "
                f"The learners' keys are: {listed(known) or 'none'}."
            )
    return shares
