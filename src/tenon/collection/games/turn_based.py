"""PettingZoo's turn-based (AEC) interface.

Rewards are summed from `env.rewards` after each live move. `last()` is never used: it is wrong in
a game that forgets to zero `_cumulative_rewards`.
"""

from collections.abc import Mapping
from typing import Any

from tenon.collection.games.table import Table
from tenon.errors import TenonError, brief
from tenon.spaces.masks import MASK_METHOD


class TurnBased(Table):
    def _reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._find_mover(rewards={})

    def _step(self, moves: dict[Any, Any]) -> None:
        self.env.step(*moves.values())
        self._find_mover(self.env.rewards)

    def _find_mover(self, rewards: Mapping[Any, Any]) -> None:
        """Steps past the agents that are done. They earn until their turn comes, as in `last()`."""
        env = self.env
        for _ in range(len(self._names) + 1):
            agents, terminations, truncations = env.agents, env.terminations, env.truncations
            playing = [a for a in agents if not (terminations.get(a) or truncations.get(a))]
            self._admit(playing)
            self._pay(rewards)
            mover = env.agent_selection if playing else None
            for agent in self.lives:
                if agent not in playing and (not playing or agent == mover or agent not in agents):
                    self._end(agent, bool(terminations.get(agent)), bool(truncations.get(agent)))
            self._bury()
            if not playing:
                return
            if mover in playing:
                self._give_turn(mover)
                return
            if mover not in agents:
                raise TenonError(
                    f"agent_selection is {brief(mover)}, which isn't among the agents, "
                    f"{brief(agents)}. Select one that is."
                )
            env.step(None)
            rewards, self._context = {}, ()
        raise TenonError(
            f"{mover} is done, but step(None) doesn't pass the turn on. When the selected agent is "
            "done, have step call self._was_dead_step(action) and return."
        )

    def _observe(self, agent: Any) -> Any:
        try:
            return self.env.observe(agent)
        except (LookupError, ValueError):
            # PettingZoo's own loop never asks about an agent that has been removed.
            if agent in self.env.agents:
                raise
            return None

    def _info(self, agent: Any) -> Mapping[str, Any]:
        return getattr(self.env, "infos", {}).get(agent) or {}

    def _mask_method(self) -> Any:
        return getattr(self.env, MASK_METHOD, None)
