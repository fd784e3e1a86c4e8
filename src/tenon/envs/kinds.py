"""Identifies the kind of an environment, and names it for messages."""

import sys
from functools import partial
from typing import Any

from gymnasium import Env
from gymnasium.vector import VectorEnv

from tenon.envs import registry
from tenon.envs.adapters.base import Adapter
from tenon.envs.adapters.old_gym import modernized
from tenon.envs.adapters.time_steps import TimeStepEnv, has_specs
from tenon.envs.adapters.vec_env import VecEnv
from tenon.envs.fmus.environment import FMU
from tenon.envs.fmus.named import NamedFMU
from tenon.envs.games import declarations
from tenon.envs.jax_envs.protocol import is_a_model, is_pure
from tenon.envs.no_simulator import NAME, NoSimulator
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import TenonError, brief
from tenon.settings.players import Name
from tenon.spaces.declared import Spaces
from tenon.spaces.interface import SpacePair


def core_of(env: Any) -> Any:
    """Returns the simulator inside any wrappers and adapters."""
    core = getattr(env, "unwrapped", env)
    return core_of(core.core) if isinstance(core, Adapter) else core


def spaces_of(env: Any) -> dict[Name, SpacePair]:
    if isinstance(env, VectorEnv):
        return {None: SpacePair(env.single_observation_space, env.single_action_space)}
    if declarations.is_game(env):
        return declarations.spaces_of(env)
    return {None: SpacePair(env.observation_space, env.action_space)}


def has_attribute(env: Any, name: str) -> bool:
    if isinstance(env, Env):
        return env.has_wrapper_attr(name)
    return method_of(env, name) is not None or hasattr(env, name) or hasattr(core_of(env), name)


def method_of(env: Any, name: str) -> Any:
    """Returns an attribute of the outermost layer that has it, or None.

    In a vector environment, it looks at the first of the parallel environments.
    """
    if isinstance(env, Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    if not isinstance(env, VectorEnv):
        return getattr(env if hasattr(env, name) else core_of(env), name, None)
    vector: Any = env.unwrapped
    if copies := getattr(vector, "envs", None):
        return method_of(copies[0], name)
    if hasattr(vector, "call") and all(vector.call("has_wrapper_attr", name)):
        raise TenonError(
            f"{name} is out of reach, in the vector environment's own processes. Pass the id or "
            "class of one environment instead, with num_envs and workers."
        )
    return getattr(vector, name, None)


def name_of(found: Any) -> str:
    """Returns a name for an environment, or for any function of the user's."""
    if isinstance(found, registry.Registered):
        return found.id
    if isinstance(found, Spaces):
        return NAME
    if is_a_model(found):
        return found._name
    if isinstance(found, FMU):
        return repr(found)
    if isinstance(found, NamedFMU):
        return str(found.path)
    if isinstance(found, partial):
        return f"partial({name_of(found.func).rpartition(':')[2]})"
    if is_environment(found):
        # The bare id would be wrong: it would recreate the environment without its wrappers and
        # arguments.
        found = found[0] if type(found) is tuple else found
        name = getattr(getattr(found, "spec", None), "id", type(core_of(found)).__name__)
        return f"<an instance of {name}>"
    name = getattr(found, "__name__", type(found).__name__)
    module = sys.modules.get(getattr(found, "__module__", ""))
    # Running a file again replaces its module, so also look in the function's own globals.
    for home in (getattr(module, "__dict__", {}), getattr(found, "__globals__", {})):
        if home.get(name) is found:
            # This is the format of `--env`, so that a run's settings can recreate it.
            in_package = "." in home.get("__name__", "")
            return f"{home['__name__'] if in_package else home.get('__file__', 'FILE.py')}:{name}"
    return name


def is_environment(candidate: Any) -> bool:
    has_step = not isinstance(candidate, type) and hasattr(candidate, "step")
    return has_step or isinstance(candidate, BatchedEnv) or is_pure(candidate)


def checked(env: Any, subject: str) -> Any:
    """Validates an environment, and wraps it in an adapter if it has another interface."""
    if isinstance(env, Spaces):
        return NoSimulator(env)
    if is_a_model(env):
        from tenon.envs.jax_envs.fitted import FittedEnv

        return FittedEnv(env)
    if is_pure(env):
        # Imported here, so that workers never load JAX for Python environments.
        from tenon.envs.jax_envs.batch import JaxEnv

        return JaxEnv(env)
    if not is_environment(env):
        raise TenonError(
            f"{subject} {brief(env)}, which is no environment. Give a registered id, a Gymnasium "
            "or PettingZoo environment, or a class or function that makes one."
        )
    if has_specs(env):
        if getattr(env, "batched", False):
            raise _not_single(subject, "a batched environment of TF-Agents", "PyEnvironment")
        return TimeStepEnv(env)
    if declarations.is_game(env):
        return env
    for space in ("observation_space", "action_space"):
        if not hasattr(env, space):
            raise TenonError(f"{name_of(env)} has no {space}. Set self.{space} in its __init__.")
    if isinstance(env, BatchedEnv):
        return env
    if hasattr(env, "step_wait") and not isinstance(env, VectorEnv):
        if hasattr(env, "single_action_space"):
            raise _not_single(subject, "a vector environment of the old Gym", "environment")
        env = VecEnv(env)
    if isinstance(env, VectorEnv):
        _require_own_simulators(env, subject)
        return env
    if not hasattr(env, "reset"):
        raise TenonError(f"{name_of(env)} has no reset. Define reset(self, *, seed, options).")
    return modernized(env)


def _not_single(subject: str, what: str, one: str) -> TenonError:
    return TenonError(
        f"{subject} {what}. Pass the class or function that makes one {one}, and set num_envs."
    )


def _require_own_simulators(env: VectorEnv[Any, Any, Any], subject: str) -> None:
    """Raises if a vector environment holds one simulator twice. Subprocesses never share one."""
    copies = getattr(core_of(env), "envs", None)
    cores = [core_of(x) for x in copies if is_environment(x)] if isinstance(copies, list) else []
    if len(set(map(id, cores))) < len(cores):
        raise TenonError(
            f"{subject} a vector environment whose functions returned the same environment twice. "
            "Make a new one in each call, or pass that one environment instead."
        )
