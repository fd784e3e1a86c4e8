"""Summarizes a study's scores as Agarwal et al. (2021) recommend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.errors import aligned
from tenon.studies.design import Trial, shown
from tenon.studies.statistics import interquartile_mean
from tenon.training.score import Score

_RESAMPLES = 2000


def bootstrap_interval(scores: np.ndarray) -> list[float]:
    """Returns the 95% percentile bootstrap interval of the interquartile mean."""
    resampled = np.random.default_rng(0).choice(scores, (_RESAMPLES, len(scores)))
    return np.percentile(interquartile_mean(resampled), [2.5, 97.5]).tolist()


def summary(
    trials: Sequence[Trial], scores: Mapping[str, Score], errors: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Returns a summary entry for each point of the grid."""
    by_variant: dict[str, list[Trial]] = {}
    for trial in trials:
        by_variant.setdefault(trial.variant.folder, []).append(trial)
    entries = []
    for own in by_variant.values():
        scored = {trial.seed: scores[trial.name] for trial in own if trial.name in scores}
        returns = {seed: score.value for seed, score in scored.items()}
        over = [seed for seed, score in scored.items() if score.excess]
        values = np.array([*returns.values()])
        entries.append(
            {
                "settings": own[0].variant.values,
                "iqm": float(interquartile_mean(values)) if len(values) else None,
                "interval": bootstrap_interval(values) if len(values) > 1 else None,
                "returns": returns,
                "errors": {trial.seed: errors[trial.name] for trial in own if trial.name in errors},
            }
            | ({"over_a_limit": over} if over else {})
        )
    return entries


def as_text(entries: Sequence[dict[str, Any]]) -> str:
    rows = [[*entries[0]["settings"], "runs", "IQM return", "95% interval", ""]]
    for entry in entries:
        done, failed = len(entry["returns"]), len(entry["errors"])
        rows.append(
            [
                *map(shown, entry["settings"].values()),
                f"{done} of {done + failed}" if failed else str(done),
                f"{entry['iqm']:.5g}" if done else "-",
                "{:.5g} to {:.5g}".format(*entry["interval"]) if entry["interval"] else "-",
                f"{len(over)} over a limit" if (over := entry.get("over_a_limit")) else "",
            ]
        )
    return aligned(rows)
