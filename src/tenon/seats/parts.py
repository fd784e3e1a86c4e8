"""The user's own code, which is passed again on loading because a checkpoint holds only names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief, nearest
from tenon.policy.linear_prior import features_of
from tenon.policy.policy import Policy
from tenon.replay.trajectory import View
from tenon.runtime.arrays import from_arrays
from tenon.runtime.precision import in_32_bits
from tenon.settings import Settings, algorithm_named
from tenon.settings.code import CODE_SETTINGS, OWN
from tenon.settings.declaring import OwnAlgorithm, declared_in
from tenon.settings.players import key_text, listed
from tenon.spaces.interface import Interface


class Parts:
    """The `parts` passed to `load`.

    A part goes to every seat that needs it. A mapping of parts goes only to the seat of its key.
    """

    def __init__(self, given: Mapping[Any, Any]) -> None:
        self._given: dict[tuple[str, ...], Any] = {}
        for key, part in given.items():
            if isinstance(part, Mapping):
                self._given |= {(key_text(key), str(name)): each for name, each in part.items()}
            else:
                self._given[key_text(key),] = part
        self._wanted: dict[tuple[str, ...], None] = {}

    def function(self, key: str) -> Any:
        """Returns the function that played a seat, or None. It isn't needed until it acts."""
        self._wanted[key,] = None
        return self._given.get((key,))

    def settings(self, snapshot: dict[str, Any]) -> Settings:
        key, saved = snapshot["place"]["key"], dict(snapshot["settings"])
        named: dict[str, Any] = {name: saved.get(name) for name in CODE_SETTINGS}
        named["algorithm"] = saved.get("learner", snapshot["algorithm"])
        own = {name: x.removeprefix(OWN) for name, x in named.items() if str(x).startswith(OWN)}
        self._wanted |= {path: None for name in own for path in ((name,), (key, name))}
        found = {name: self._given.get((key, name), self._given.get((name,))) for name in own}
        # An addition is needed only to train, which says so if it is absent.
        found = {name: x for name, x in found.items() if x is not None or name != "addition"}
        if missing := [name for name in found if found[name] is None]:
            example = listed(f"{name!r}: {own[name]}" for name in missing)
            raise TenonError(
                f"{key or 'The agent'} was made with your own {listed(missing)}, and a checkpoint "
                f"holds no code. Load it with parts={{{example}}}, "
                f"or pass --part {missing[0]}=FILE.py:{own[missing[0]]}."
            )
        # These two have no weights that would reveal a wrong class, so compare their names.
        for name in own.keys() & {"algorithm", "distribution"}:
            if getattr(found[name], "__name__", None) != own[name]:
                raise TenonError(
                    f"parts has {brief(found[name])} as the {name}, and the agent was made with "
                    f"{own[name]}. Pass that class."
                )
        kind: Any = found.pop("algorithm", None)
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, OwnAlgorithm)):
            raise TenonError(
                f"{brief(kind)} is no subclass of an algorithm in tenon.extend. Pass one."
            )
        if kind is not None and "learner" in saved:
            theirs = {
                each.name: saved[each.name] for each in declared_in(kind) if each.name in saved
            }
            kind, saved["learner"] = None, kind(**theirs)
        saved |= found
        return (kind or algorithm_named(snapshot["algorithm"]))(**saved)

    def require_all_used(self) -> None:
        names = [path[0] for path in self._wanted if len(path) == 1]
        for path, part in self._given.items():
            if path not in self._wanted or not callable(part):
                raise TenonError(
                    f"parts can't take {brief(part)} for {brief('.'.join(path))}."
                    f"{nearest(path[-1], set(names) - {path[-1]})} It takes each part of your own, "
                    f"and a function for each key that one played: {listed(names) or 'none'}."
                )


@in_32_bits
def probe(policy: Policy, interface: Interface) -> np.ndarray | None:
    """Returns the user's own networks' output on a fixed observation, or None without any."""
    if not _has_own_networks(policy):
        return None
    ones = tuple(np.ones((1, *leaf.shape), leaf.dtype) for leaf in interface.leaves)
    return np.asarray(features_of(policy, View(ones, None)))


def saved_policy(blank: Policy, interface: Interface, snapshot: dict[str, Any]) -> Policy:
    try:
        policy = from_arrays(blank, snapshot["policy"])
        if (now := probe(policy, interface)) is not None:
            then = snapshot["probe"]
            # The tolerance allows for another device's rounding.
            if np.abs(now - then).max() > 0.02 * np.abs(then).max() + 1e-6:
                raise ValueError("with the same weights, they compute something else")
    except ValueError as error:
        if not _has_own_networks(blank):
            raise
        raise TenonError(
            f"The networks in parts don't match the saved ones: {error}. Pass them as they were "
            "when the agent was trained."
        ) from None
    return policy


def _has_own_networks(policy: Policy) -> bool:
    return bool(policy.actor.encoder.own_encoder or policy.actor.encoder.own_torso)
