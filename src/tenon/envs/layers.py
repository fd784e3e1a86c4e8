"""Inspects an environment's wrappers, to find those that a saved policy would depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv

from tenon.envs.adapters.base import Adapter, own_attributes
from tenon.errors import TenonError

# These wrappers change neither observations nor the meaning of actions. They are matched by name,
# since Gym, Stable-Baselines3 and PettingZoo may not be installed.
_TRANSPARENT = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "AutoResetWrapper"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    *("RewardWrapper", "VectorRewardWrapper", "StepAPICompatibility"),
    *("Monitor", "VecMonitor", "VecCheckNan", "VecVideoRecorder"),
    *("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper"),
    *("CaptureStdoutWrapper", "aec_to_parallel_wrapper", "parallel_to_aec_wrapper"),
}


def wrappers_around(env: Any) -> Iterator[Any]:
    """Yields each wrapper, outermost first, following one of any parallel environments."""
    while env is not None:
        own = own_attributes(env)
        if isinstance(env, Adapter):
            env = env.adapted
        elif isinstance(own.get("envs"), list) and own["envs"]:
            env = own["envs"][0]
        elif "venv" in own or getattr(env, "unwrapped", env) is not env:
            inner = next((own[x] for x in ("venv", "env", "aec_env") if x in own), None)
            if inner is not None:
                yield env
            env = inner
        else:
            env = None


@contextmanager
def overhearing_reset(layer: Any) -> Iterator[list[Any]]:
    """Yields a list that collects what this layer's `reset` returns to the outer wrappers."""
    heard: list[Any] = []
    if layer is None or "reset" in vars(layer):
        yield heard
        return

    @wraps(reset := layer.reset)
    def watched(*arguments: Any, **options: Any) -> Any:
        heard.append(reset(*arguments, **options))
        return heard[-1]

    layer.reset = watched
    try:
        yield heard
    finally:
        del layer.reset


def influential_wrappers(env: Any) -> list[str]:
    """Returns the names of wrappers that may change observations or actions, innermost first."""
    return [type(x).__name__ for x in wrappers_around(env) if _is_influential(x)][::-1]


def _is_influential(wrapper: Any) -> bool:
    """Returns whether a wrapper may change observations or actions.

    It checks which classes define `step` and `reset`, since a subclass may override them.
    """
    owners = {
        next((kind for kind in type(wrapper).__mro__ if name in vars(kind)), gymnasium.Wrapper)
        for name in ("step", "reset")
    }
    passing = {"Wrapper", "VectorWrapper", "VecEnvWrapper"}
    return type(wrapper).__name__ not in _TRANSPARENT and any(
        kind.__name__ not in _TRANSPARENT | passing for kind in owners
    )


def require_no_running_statistics(env: Any) -> None:
    if complaint := running_statistics_in(env):
        raise TenonError(complaint)


def running_statistics_in(env: Any) -> str | None:
    """Returns an error message if a wrapper keeps running statistics, which aren't saved."""
    found = [(type(x).__name__, what) for x in wrappers_around(env) if (what := _normalized_by(x))]
    if isinstance(core := getattr(env, "unwrapped", None), AsyncVectorEnv):
        for name, attribute, what in (
            ("NormalizeObservation", "obs_rms", "observations"),
            ("NormalizeReward", "return_rms", "rewards"),
        ):
            found += [(name, what)] * any(core.call("has_wrapper_attr", attribute))
    for name, what in found:
        harm = (
            "a saved policy would be lost without them"
            if what == "observations"
            else "every reported return would be scaled"
        )
        return (
            f"The wrapper {name} normalizes {what} by statistics of its own, so {harm}. Leave it "
            "out: Tenon normalizes observations and rewards itself, and saves the statistics "
            "with the policy."
        )
    return None


def _normalized_by(wrapper: Any) -> str | None:
    """Returns what a wrapper normalizes: "observations", "rewards" or None.

    Frozen observation statistics don't count, because they are only a fixed change of units.
    """
    own = own_attributes(wrapper)
    is_learning = own.get("_update_running_mean", own.get("training", True))
    if own.get("obs_rms") is not None and own.get("norm_obs", True) and is_learning:
        return "observations"
    if own.keys() & {"return_rms", "ret_rms"} and own.get("norm_reward", True):
        return "rewards"
    return None
