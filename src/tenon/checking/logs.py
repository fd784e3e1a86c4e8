"""Implements `tenon check --data`, which reports what can be learned from a log."""

from dataclasses import replace

import numpy as np

from tenon.checking.report import Report
from tenon.datasets.demonstrations.demonstrations import (
    Demonstrations,
    contents,
    gathered,
    table_of,
)
from tenon.datasets.demonstrations.fitting import log_of
from tenon.datasets.variation import never_varied
from tenon.spaces.interface import Interface


def examine_log(data: Demonstrations, interface: Interface, report: Report) -> None:
    episodes, spaces = contents(data)
    if (returns := data.returns) is None:
        report.note("There are no rewards, so only BC and GAIL can learn from this.")
        paid = [replace(episode, rewards=np.zeros(len(episode))) for episode in episodes]
        data = gathered(paid, spaces, table_of(data))
    log = log_of(data, interface, None)
    if returns is not None:
        reward = log.reward[log.acted]
        report.facts.append(
            f"Rewards run from {reward.min():.4g} to {reward.max():.4g}, and average "
            f"{reward.mean():.4g} a step."
        )
        if not np.ptp(reward) and not log.terminated.any():
            report.problem("Every step has the same reward, so no policy is better than another.")
    if (variation := log.variation()) is None:
        report.note("The steps are too few, or too large, to tell how much the actions vary.")
        return
    shares = variation.shares
    report.facts.append("The share of each action's spread that the observation doesn't explain:")
    report.facts += [f"  {x}: {y:.0%}" for x, y in zip(_names(interface), shares, strict=True)]
    if variation.is_narrow:
        report.warning(never_varied(shares.max()))


def _names(interface: Interface) -> list[str]:
    """Returns a name for each column of an action row."""
    pairs = zip(interface.actions.leaves, interface.given_actions.leaves, strict=True)
    return [
        repr(given.columns[element]) if given.columns else f"{leaf.name}[{element}]"
        for leaf, given in pairs
        for part in leaf.parts
        for element in part.elements
    ]
