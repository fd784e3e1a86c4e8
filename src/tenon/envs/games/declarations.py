"""Reads a game's agents, spaces and global state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.envs.faults import blaming
from tenon.errors import TenonError, brief
from tenon.settings.players import Name
from tenon.spaces.context import Context
from tenon.spaces.interface import SpacePair


def is_game(env: Any) -> bool:
    return hasattr(env, "possible_agents") or callable(getattr(env, "action_space", None))


def is_aec(env: Any) -> bool:
    """Says whether a game has PettingZoo's AEC interface, as opposed to its Parallel one."""
    return hasattr(env, "agent_iter")


def takes_turns(env: Any) -> bool:
    """Says whether one agent moves at a time, which a Parallel game's AEC form only seems to do."""
    metadata = getattr(env, "metadata", None) or {}
    return is_aec(env) and not metadata.get("is_parallelizable")


def names_of(env: Any) -> dict[Any, Name]:
    """Maps the game's agent ids to strings or integers, which a checkpoint can store."""
    agents = getattr(env, "possible_agents", None)
    if agents is None or not len(agents):
        raise TenonError(
            "The game has no possible_agents. List there, in its __init__, every agent that may "
            "ever take part."
        )
    if len(set(map(str, agents))) < len(agents):
        raise TenonError(f"possible_agents, {brief(agents)}, repeats a name. Give each its own.")
    return {agent: int(agent) if _is_number(agent) else str(agent) for agent in agents}


def _is_number(agent: Any) -> bool:
    return type(agent) is int or isinstance(agent, np.integer)


def spaces_of(env: Any) -> dict[Name, SpacePair]:
    for method in ("observation_space", "action_space"):
        if not callable(getattr(env, method, None)):
            raise TenonError(f"A game's {method} is a method. Define {method}(self, agent).")
    with blaming("Asking for the agents' spaces"):
        return {
            name: SpacePair(env.observation_space(agent), env.action_space(agent))
            for agent, name in names_of(env).items()
        }


def context_of(env: Any, spaces: Mapping[Name, SpacePair]) -> Context:
    """Returns the critic's context: the game's state if any, or else all agents' observations.

    Every PettingZoo game inherits a `state` method, so only calling it shows whether it works.
    """
    with blaming("Asking for the game's state"):
        env.reset(seed=0)
        try:
            state = env.state() if hasattr(env, "state") and callable(env.state) else None
        except NotImplementedError:
            state = None
        except AttributeError as error:
            # PettingZoo's default `state` reads `metadata` for its error, and many games have none.
            if error.name != "metadata":
                raise
            state = None
        except TypeError:
            # PettingZoo's wrappers raise this if a game keeps its board in `self.state`.
            if callable(env.unwrapped.state):
                raise
            state = None
    if state is None:
        return Context.of_team({name: each.observation for name, each in spaces.items()})
    return Context.of_state(getattr(env, "state_space", None), state)
