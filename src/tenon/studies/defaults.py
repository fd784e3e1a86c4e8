"""Keeping a study to the defaults that it began with, so that its table compares like with like."""

from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.errors import TenonError
from tenon.settings import algorithm_named
from tenon.settings.declaring import plain
from tenon.studies.design import Trial
from tenon.training import layout

_CHANGED = (
    *("robust_normalization", "center_rewards", "bound_features", "search_for_reward"),
    *("actor_layer_norm", "weight_norm", "value_atoms", "policy_delay"),
)
"""The settings whose default is not what a released Tenon did."""
_DECIDED_OTHERWISE = ("n_step", "continuous_entropy")

_THE_TASK = ("env", "env_kwargs", "wrappers", "alg", "learner", "seats")


def keep_first_defaults(trials: list[Trial], folder: Path) -> None:
    """Adds to the configs of the runs that are yet to begin what an older run had by default."""
    begun, waiting = [], {}
    for trial in trials:
        if (folder / trial.name / layout.LATEST).exists():
            begun.append(trial)
        else:
            waiting[trial.variant.folder] = trial.variant
    for variant in waiting.values():
        alike = [
            x
            for x in begun
            if all(x.variant.config.get(key) == variant.config.get(key) for key in _THE_TASK)
        ]
        if alike:
            model = max(alike, key=lambda trial: trial.variant is variant)
            for seat in _learning_seats(folder / model.name / layout.LATEST):
                _add_defaults(seat, variant.config)


def _learning_seats(file: Path) -> list[dict[str, Any]]:
    try:
        return [seat for seat in checkpoint.read(file)["seats"] if "settings" in seat]
    except TenonError:
        # That run reports its own damage, and needn't hold the others up.
        return []


def _add_defaults(seat: dict[str, Any], config: dict[str, Any]) -> None:
    own, saved = config, seat["settings"]
    if seats := config.get("seats"):
        own = seats[seat["place"]["key"]]
    kinds = map(algorithm_named, filter(None, (seat["algorithm"], saved.get("learner"))))
    usual = {x: plain(getattr(kind, x)) for kind in kinds for x in _CHANGED if hasattr(kind, x)}
    left_out = saved.keys() - config.keys() - own.keys()
    if older := [
        name
        for name in left_out.intersection(usual).difference(seat["automatic"])
        if saved[name] != usual[name]
    ]:
        own |= {name: saved[name] for name in left_out.intersection((*older, *_DECIDED_OTHERWISE))}
