"""Telling what kind of environment an object is, and what to call it."""

import sys
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from tenon.envs import registry
from tenon.envs.games import declarations
from tenon.envs.jax_envs.protocol import is_pure
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import TenonError, brief
from tenon.settings.players import Name
from tenon.spaces.interface import Spaces


def core_of(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def spaces_of(env: Any) -> dict[Name, Spaces]:
    if isinstance(env, VectorEnv):
        return {None: Spaces(env.single_observation_space, env.single_action_space)}
    if declarations.is_game(env):
        return declarations.spaces_of(env)
    return {None: Spaces(env.observation_space, env.action_space)}


def name_of(found: Any) -> str:
    """What to call an environment, or any function of the user's."""
    if isinstance(found, registry.Registered):
        return found.id
    if isinstance(found, partial):
        return f"partial({name_of(found.func).rpartition(':')[2]})"
    if is_environment(found):
        # Not its bare id, which would make it again without its wrappers and arguments.
        found = found[0] if type(found) is tuple else found
        name = getattr(getattr(found, "spec", None), "id", type(core_of(found)).__name__)
        return f"<an instance of {name}>"
    name = getattr(found, "__name__", type(found).__name__)
    module = sys.modules.get(getattr(found, "__module__", ""))
    # A function's own globals outlast its module, which is replaced when its file is run again.
    for home in (getattr(module, "__dict__", {}), getattr(found, "__globals__", {})):
        if home.get(name) is found:
            # As `--env` takes it, so that a run's settings can make it again.
            in_package = "." in home.get("__name__", "")
            return f"{home['__name__'] if in_package else home.get('__file__', 'FILE.py')}:{name}"
    return name


def is_environment(candidate: Any) -> bool:
    has_step = not isinstance(candidate, type) and hasattr(candidate, "step")
    return has_step or isinstance(candidate, BatchedEnv) or is_pure(candidate)


def checked(env: Any, subject: str) -> Any:
    if is_pure(env):
        # Only now, so that workers never load JAX for Python environments.
        from tenon.envs.jax_envs.batch import JaxEnv

        return JaxEnv(env)
    if hasattr(env, "step_wait") and not isinstance(env, VectorEnv):
        raise TenonError(
            f"{subject} a Stable-Baselines3 VecEnv. Pass the function that makes one environment, "
            "and set num_envs."
        )
    if not is_environment(env):
        raise TenonError(
            f"{subject} {brief(env)}, which is no environment. Give a registered id, a Gymnasium "
            "or PettingZoo environment, or a class or function that makes one."
        )
    for space in ("observation_space", "action_space"):
        if not (hasattr(env, space) or declarations.is_game(env)):
            raise TenonError(f"{name_of(env)} has no {space}. Set self.{space} in its __init__.")
    return env
