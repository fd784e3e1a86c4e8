"""Adapts PettingZoo's Parallel interface."""

from collections.abc import Mapping
from typing import Any

from tenon.envs.games.adapter import PettingZooAdapter, read_rewards
from tenon.errors import TenonError, brief


class ParallelAdapter(PettingZooAdapter):
    def _reset(self, seed: int) -> None:
        result = self.env.reset(seed=seed)
        self._observations, self._infos = _mappings(result, "reset", "observations", "infos")
        self._done: set[Any] = set()
        """The agents that are done, but that the game still lists."""
        self._settle({}, {}, {})

    def _step(self, moves: dict[Any, Any]) -> None:
        self._result = self.env.step(moves)

    def _read_outcome(self) -> None:
        parts = "observations", "rewards", "terminations", "truncations", "infos"
        self._observations, *outcome, self._infos = _mappings(self._result, "step", *parts)
        self._settle(*outcome)

    def _settle(
        self,
        rewards: Mapping[Any, Any],
        terminations: Mapping[Any, Any],
        truncations: Mapping[Any, Any],
    ) -> None:
        def is_done(agent: Any) -> bool:
            if agent in terminations or agent in truncations:
                return bool(terminations.get(agent) or truncations.get(agent))
            return agent in self._done

        agents = self.env.agents
        self._done = set(filter(is_done, agents))
        playing = dict.fromkeys(agent for agent in agents if agent not in self._done)
        if playing and (terminations.get("__all__") or truncations.get("__all__")):
            raise TenonError('The flag "__all__" is RLlib\'s. To end the game, flag each agent.')
        self._admit(playing)
        self._pay(read_rewards(rewards))
        for agent in self.lives:
            if agent not in playing:
                self._end(agent, bool(terminations.get(agent)), bool(truncations.get(agent)))
        self._bury()
        for agent in playing:
            self._give_turn(agent)

    def _observe(self, agent: Any) -> Any:
        return self._observations.get(agent)

    def _info(self, agent: Any) -> Mapping[str, Any]:
        return self._infos.get(agent) or {}


def _mappings(result: Any, method: str, *parts: str) -> Any:
    fits = isinstance(result, tuple | list) and len(result) == len(parts)
    if not (fits and all(isinstance(each, Mapping) for each in result)):
        raise TenonError(
            f"{method} returned {brief(result)}. Return ({', '.join(parts)}), each a dictionary by "
            "agent. If the agents take turns, subclass pettingzoo.AECEnv."
        )
    return result
