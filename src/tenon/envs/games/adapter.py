"""Presents one instance of a game, turn-based or simultaneous, as turns and endings."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from tenon.envs.batch import Turn, read_reward
from tenon.envs.faults import blaming
from tenon.envs.games.declarations import names_of
from tenon.envs.games.reader import ObservationReader
from tenon.errors import TenonError, brief
from tenon.replay.trajectory import View
from tenon.settings.players import Name, listed
from tenon.spaces.context import Context
from tenon.spaces.leaves import Observation
from tenon.spaces.masks import MASK_METHOD


@dataclass
class AgentEpisode:
    """One agent's episode in a game, from when it joins until it leaves."""

    name: Name
    total: float = 0.0
    moves: int = 0
    unpaid: float = 0.0
    """The reward since the agent's last turn. Any before its first turn goes to its first move."""
    view: View | None = None
    """The view at the agent's last turn."""


class Ending(NamedTuple):
    """The end of one agent's episode."""

    life: AgentEpisode
    view: View | None
    terminated: bool
    extras: Any


def read_rewards(given: Mapping[Any, Any]) -> dict[Any, float]:
    rewards = {}
    for agent, reward in given.items():
        try:
            rewards[agent] = read_reward(reward)
        except TenonError as error:
            raise TenonError(f"For {agent}: {error}") from None
    return rewards


class PettingZooAdapter(ABC):
    def __init__(self, env: Any, reader: ObservationReader) -> None:
        self.env = env
        self.turns: list[Turn] = []
        """The turns of the agents that must act now. It is empty once the episode is over."""
        self.lives: dict[Any, AgentEpisode] = {}
        self._reader = reader
        self._names = names_of(env)
        self._agents = {name: agent for agent, name in self._names.items()}
        self._endings: list[Ending] = []
        self._context: Observation = ()

    def reset(self, seed: int) -> None:
        self.lives, self.turns, self._context = {}, [], ()
        self._reset(seed)
        if not self.turns:
            raise TenonError("No agent can move. Have reset fill agents, and clear their flags.")

    def move(self, actions: Sequence[Any]) -> None:
        """Steps the game with one action for each turn. `settle` must be called next."""
        pairs = zip(self.turns, actions, strict=True)
        moves = {self._agents[turn.name]: action for turn, action in pairs}
        for agent in moves:
            self.lives[agent].moves += 1
        self._step(moves)

    def settle(self) -> list[Ending]:
        """Reads the outcome of the moves, and returns the agents' episodes that ended."""
        self.turns, self._endings, self._context = [], [], ()
        self._read_outcome()
        return self._endings

    @abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abstractmethod
    def _step(self, moves: dict[Any, Any]) -> None: ...

    @abstractmethod
    def _read_outcome(self) -> None: ...

    @abstractmethod
    def _observe(self, agent: Any) -> Any:
        """Returns the agent's observation, or None if the game has none for it."""

    @abstractmethod
    def _info(self, agent: Any) -> Mapping[str, Any]: ...

    def _ask_for_mask(self, agent: Any) -> Any:
        """Returns the agent's mask from the game's `action_masks` method or attribute, if any."""
        if callable(masks := getattr(self.env, MASK_METHOD, None)):
            masks = masks(agent) if self._mask_takes_agent else masks()
        if isinstance(masks, Mapping) and masks.keys() <= self._names.keys():
            return masks.get(agent)
        return masks

    @cached_property
    def _mask_takes_agent(self) -> bool:
        return bool(inspect.signature(getattr(self.env, MASK_METHOD)).parameters)

    def _admit(self, agents: Iterable[Any]) -> None:
        for agent in agents:
            if agent not in self.lives:
                if agent not in self._names:
                    raise TenonError(
                        f"The agent {brief(agent)} takes part, but possible_agents has only "
                        f"{listed(self._agents)}. Add it there."
                    )
                self.lives[agent] = AgentEpisode(self._names[agent])

    def _pay(self, rewards: Mapping[Any, float]) -> None:
        for agent, reward in rewards.items():
            if life := self.lives.get(agent):
                life.total += reward
                life.unpaid += reward
            elif reward:
                self._reader.warn_once(
                    "stray",
                    f"The game gave a reward to {brief(agent)}, which has left or not yet joined, "
                    "so it is not counted. To have it counted, keep the agent in until then.",
                )

    def _give_turn(self, agent: Any) -> None:
        life, observation = self.lives[agent], self._observe(agent)
        if observation is None:
            raise TenonError(f"{life.name} is to move, but has no observation. Return one.")
        info, ask = self._info(agent), partial(self._ask_for_mask, agent)
        view, mask = self._reader.at_turn(life.name, observation, info, ask)
        life.view = self._with_context(life, view)
        is_first = not life.moves
        reward = 0.0 if is_first else life.unpaid
        life.unpaid -= reward
        extras = () if is_first else self._reader.specs[life.name].extras(info)
        self.turns.append(Turn(life.name, life.view, observation, mask, reward, is_first, extras))

    def _end(self, agent: Any, terminated: bool, truncated: bool) -> None:
        """Ends an agent's episode. If the agent left with neither flag, it counts as terminated."""
        life, terminated = self.lives[agent], terminated or not truncated
        view = life.view
        # Only truncation needs the last observation, and games often have none for a dead agent.
        if life.moves and not terminated:
            with blaming(f"Reading what {life.name} sees last, as a time limit calls for,"):
                if (observation := self._observe(agent)) is not None:
                    last = self._reader.at_end(life.name, observation, self._info(agent))
                    view = self._with_context(life, last)
        extras = self._reader.specs[life.name].extras(self._info(agent)) if life.moves else ()
        self._endings.append(Ending(life, view, terminated, extras))

    def _bury(self) -> None:
        """Removes the agents that have ended.

        It is separate from `_end`, so that agents who leave together still see each other.
        """
        for ending in self._endings:
            if self.lives.get(agent := self._agents[ending.life.name]) is ending.life:
                del self.lives[agent]
                self._context = ()

    def _with_context(self, life: AgentEpisode, view: View) -> View:
        spec = self._reader.specs[life.name]
        if not (spec.learns and spec.interface.context):
            return view
        self._context = self._context or self._read_context(spec.interface.context)
        return View(view.observation, view.mask, self._context)

    def _read_context(self, context: Context) -> Observation:
        if context.is_state:
            return context.space.read(self.env.state())
        seen = {life.name: self._observe(agent) for agent, life in self.lives.items()}
        return context.read_team({name: each for name, each in seen.items() if each is not None})
