"""Keeping a study to the defaults that it began with, so that its table compares like with like."""

from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.errors import TenonError, warn
from tenon.settings.sources import SOURCE_SETTINGS
from tenon.studies.design import Trial, Variant
from tenon.training import layout

_CHANGED = (
    *("robust_normalization", "center_rewards", "bound_features", "search_for_reward"),
    *("actor_layer_norm", "weight_norm", "value_atoms", "policy_delay"),
    *("n_step", "continuous_entropy", "ordinal"),
    *("learning_rate", "max_grad_norm", "max_kl", "activation", "hidden"),
)
"""The settings whose default is not what a released Tenon did."""

_FROM_THE_LOG = ("linear_prior", "leeway", "handover_steps", "inverse_temperature")
"""Those that now follow what a log holds. Their older values turn the other such defaults off."""

_OF_MANY_COPIES = ("rollout_steps", "minibatch_size")
_MANY = 64
"""Past so many copies of an agent, those two may have changed too."""

_THE_TASK = (
    *("env", "env_kwargs", "wrappers", "alg", "learner", "seats"),
    *("start_from", "tune_temperature", "hindsight"),
    *("memory", "network", "encoder", "torso"),
)
"""What those defaults depend on."""


def keep_first_defaults(trials: list[Trial], folder: Path) -> None:
    """Adds to the configs of the runs that are yet to begin what an older run had by default."""
    begun: dict[str, tuple[Path, Variant]] = {}
    waiting = {}
    for trial in trials:
        if (file := folder / trial.name / layout.LATEST).exists():
            begun.setdefault(_task(trial.variant), (file, trial.variant))
        else:
            waiting[trial.variant.folder] = trial.variant
    older = {task: _older_defaults(*run) for task, run in begun.items() if waiting}
    for variant in waiting.values() if any(older.values()) else ():
        if (task := _task(variant)) not in older:
            warn(
                f"This study was begun by an older Tenon, and {variant.label} has no run from "
                "then. It takes today's defaults, so compare it with care, or begin a new study."
            )
        for key, defaults in older.get(task, {}).items():
            table = _table_of(key, variant.config)
            table |= {x: defaults[x] for x in defaults if x not in table | variant.config}


def _task(variant: Variant) -> str:
    copies = max(float(variant.config.get("num_envs", 0)), _MANY)
    has_a_log = [name in variant.config for name in SOURCE_SETTINGS]
    return repr([copies, has_a_log, *(variant.config.get(key) for key in _THE_TASK)])


def _older_defaults(file: Path, variant: Variant) -> dict[str, dict[str, Any]]:
    """Returns them by seat. They are empty for a run of this version."""
    try:
        run = checkpoint.read(file)
    except TenonError:
        # That run reports its own damage, and needn't hold the others up.
        return {}

    def changed(seat: dict[str, Any]) -> dict[str, Any]:
        settings, config, names = seat["settings"], repr(variant.config), list[str]()
        if not settings["robust_normalization"] and "robust_normalization" not in config:
            has_many = run["num_envs"] * len(seat["place"]["agents"]) > _MANY
            names += _CHANGED + _OF_MANY_COPIES * has_many
            # With either size given, PPO takes none of those of a plain task.
            names += ["minibatch_size"] * ("rollout_steps" not in config)
        has_a_log = any(settings.get(name, "none") != "none" for name in SOURCE_SETTINGS)
        if has_a_log and not seat["has_defaults_for_its_log"]:
            names += _FROM_THE_LOG
        return {x: settings[x] for x in names if x in settings}

    by_seat = {x["place"]["key"]: changed(x) for x in run["seats"] if x["kind"] == "learning"}
    return {key: defaults for key, defaults in by_seat.items() if defaults}


def _table_of(key: str, config: dict[str, Any]) -> dict[str, Any]:
    """Where a seat's settings go."""
    if not (seats := config.get("seats")):
        return config
    if isinstance(seats[key], str):
        seats[key] = {"alg": seats[key]}
    return seats[key]
