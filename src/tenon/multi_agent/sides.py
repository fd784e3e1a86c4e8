"""Notices that a shared policy can't tell apart two sides of a game that differ.

In a symmetric game, two agents that share a policy earn alike, whichever action they take.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tenon.errors import TenonError
from tenon.learners.health import Health
from tenon.replay.trajectory import Trajectory
from tenon.settings.players import Name

_STANDARD_ERRORS = 6
_FEWEST_STARTS = 32
_MOST_AGENTS = 8


def watch_sides(rollout: Trajectory, agents: Sequence[Name], health: Health) -> None:
    """Warns if two agents always begin with one observation, yet fare differently.

    If there is no other observation at all, the policy can't serve both sides, which is an error.
    """
    first = rollout.start & rollout.valid
    if len(agents) < 2 or first.sum() < _FEWEST_STARTS:
        return
    is_alike = np.ones(first.shape, bool)
    for leaf in rollout.view.observation:
        is_alike &= (leaf == leaf[first][0]).reshape(*first.shape, -1).all(-1)
    if not (is_alike[first].all() and (sides := _unequal(rollout, agents))):
        return
    seats = ", ".join(f"{name!r}: tenon.SelfPlay(tenon.PPO())" for name in sides)
    complaint = (
        f"{sides[0]} and {sides[1]} share a policy and begin with the same observation, but the "
        "game treats them differently. So that their strategies can differ, put into each one's "
        f"observation which side it plays, or give each a seat: {{{seats}}}."
    )
    if is_alike[rollout.valid].all():
        raise TenonError(complaint)
    health.warn_once("sides", complaint)


def _unequal(rollout: Trajectory, agents: Sequence[Name]) -> tuple[Name, Name] | None:
    """Returns two agents whose rewards differ, in the mean or in how they depend on the action."""
    reward = rollout.reward[..., None].astype(float)
    terms = np.concatenate([reward, reward * rollout.action], axis=-1)
    places = {name: np.s_[:, n :: len(agents)] for n, name in enumerate(agents[:_MOST_AGENTS])}
    by_agent = {name: terms[x][rollout.valid[x]] for name, x in places.items()}
    for (one, a), (other, b) in combinations(by_agent.items(), 2):
        if min(len(a), len(b)) < _FEWEST_STARTS:
            continue
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        if (abs(a.mean(0) - b.mean(0)) > _STANDARD_ERRORS * error).any():
            return one, other
    return None
