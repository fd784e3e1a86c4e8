"""Wraps `tenon.Spaces` as an environment that has spaces but can't be stepped."""

from typing import Any, NoReturn

from tenon.envs.batch import AgentSpec
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import TenonError
from tenon.spaces.declared import Spaces

NAME = "tenon.Spaces"


class NoSimulator(BatchedEnv):
    def __init__(self, spaces: Spaces) -> None:
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space
        self.unwrapped: Any = spaces
        """The user's `Spaces`. A subclass may define `compute_reward` for hindsight replay."""

    def open(self, spec: AgentSpec, copies: int) -> NoReturn:
        raise nothing_to_play_in()


def nothing_to_play_in() -> TenonError:
    return TenonError(
        "This agent has spaces and no simulator, so it has nowhere to play. Pass an environment: "
        "--env or, in Python, env=."
    )
