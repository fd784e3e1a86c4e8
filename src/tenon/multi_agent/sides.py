"""Notices that a shared policy can't tell apart two sides of a game that differ."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tenon.replay.trajectory import Trajectory
from tenon.settings.players import Name

_STANDARD_ERRORS = 6
_FEWEST_STARTS = 32


def unequal_twins(rollout: Trajectory, agents: Sequence[Name]) -> str | None:
    """Returns a warning if two agents always begin with one observation, yet earn differently."""
    if len(agents) < 2 or rollout.start.sum() < _FEWEST_STARTS:
        return None
    first = rollout.start & rollout.valid
    is_alike = np.ones(first.shape, bool)
    for leaf in rollout.view.observation:
        is_alike &= (leaf == leaf[first][0]).reshape(*first.shape, -1).all(-1)
    if not is_alike[first].all():
        return None
    places = {name: np.s_[:, n :: len(agents)] for n, name in enumerate(agents[:8])}
    rewards = {name: rollout.reward[x][rollout.valid[x]] for name, x in places.items()}
    for (one, a), (other, b) in combinations(rewards.items(), 2):
        if min(len(a), len(b)) < _FEWEST_STARTS:
            continue
        error = np.sqrt(a.var() / len(a) + b.var() / len(b))
        if abs(a.mean() - b.mean()) > _STANDARD_ERRORS * error:
            return (
                f"{one} and {other} share a policy and begin with the same observation, but earn "
                f"{a.mean():.3g} and {b.mean():.3g} a move. If their best strategies differ, put "
                "into each one's observation which side it plays."
            )
    return None
