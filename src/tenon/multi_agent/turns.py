"""Has each player take its turns, in several games at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.envs.games.batch import MultiAgentBatch
from tenon.policy.state import PolicyState
from tenon.rollout.players import Move, Player
from tenon.settings.players import Name


class GamePlay:
    """Plays multi-agent games, batching each player's turns across all environments."""

    def __init__(self, envs: MultiAgentBatch) -> None:
        self._envs = envs
        self.states: dict[tuple[int, Name], Any] = {}
        """The state of each stateful player after its last move, by environment and agent."""

    def choose(
        self, players: Mapping[int, Mapping[Name, Player]], rng: np.random.Generator
    ) -> dict[int, list[Move]]:
        """Returns a move for each pending turn, in each environment that is a key of `players`."""
        games, moves = self._envs.games, dict[tuple[int, Name], Move]()
        by_player: dict[Player, list[tuple[int, Turn]]] = defaultdict(list)
        for copy, by_name in players.items():
            for turn in games[copy].turns:
                by_player[by_name[turn.name]].append((copy, turn))
        for player, own in by_player.items():
            keys, turns = [(copy, turn.name) for copy, turn in own], [turn for _, turn in own]
            states = [self.states.get(key) for key in keys]
            moves.update(zip(keys, player.take_turns(turns, states, rng), strict=True))
        self.states |= {key: move.state for key, move in moves.items() if move.state}
        return {copy: [moves[copy, turn.name] for turn in games[copy].turns] for copy in players}

    def step(self, moves: Mapping[int, Sequence[Move]]) -> dict[int, list[Any]]:
        return self._envs.step({copy: [x.action for x in own] for copy, own in moves.items()})

    @property
    def policy_states(self) -> dict[tuple[int, Name], PolicyState]:
        """The states that can be saved. A rule's state is the user's object, so it is left out."""
        return {key: x for key, x in self.states.items() if isinstance(x, PolicyState)}

    def reached(self, copy: int, name: Name, view: Any, player: Player) -> Any:
        """Returns the view after an agent's last move, with its player's frames and memory."""
        state = self.states.get((copy, name))
        if not isinstance(state, PolicyState):
            return view
        return state.reaching(view, np.zeros(1, bool), player.links)
