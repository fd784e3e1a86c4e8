"""PettingZoo's turn-based (AEC) interface.

Rewards are summed from `env.rewards`. What `last()` gives, `_cumulative_rewards`, is wrong in a
game that forgets to zero it, so it serves only as a check.
"""

import math
from collections.abc import Mapping
from typing import Any

from tenon.envs.batch import read_reward
from tenon.envs.games.adapter import PettingZooAdapter
from tenon.errors import TenonError, brief


class AECAdapter(PettingZooAdapter):
    def _reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._audited: dict[Any, tuple[float, float]] = {}
        """An agent's total, and what `last()` gave, at its latest turn."""
        self._find_mover(self._fresh_rewards(before={}))

    def _step(self, moves: dict[Any, Any]) -> None:
        self.env.step(*moves.values())

    def _read_outcome(self) -> None:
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
                    self._audit(agent)
                    del self._audited[agent]
                    self._end(agent, bool(terminations.get(agent)), bool(truncations.get(agent)))
            self._bury()
            if not playing:
                return
            if mover in playing:
                self._audit(mover)
                self._give_turn(mover)
                return
            if mover not in agents:
                raise TenonError(
                    f"agent_selection is {brief(mover)}, which isn't among the agents, "
                    f"{brief(agents)}. Select one that is."
                )
            before = {agent: self._told(agent) for agent in agents}
            env.step(None)
            rewards, self._context = self._fresh_rewards(before), ()
        raise TenonError(
            f"{mover} is done, but step(None) doesn't pass the turn on. When the selected agent is "
            "done, have step call self._was_dead_step(action) and return."
        )

    def _told(self, agent: Any) -> float:
        return read_reward(getattr(self.env, "_cumulative_rewards", {}).get(agent, 0))

    def _fresh_rewards(self, before: Mapping[Any, float]) -> dict[Any, Any]:
        """A reset or a dead step may leave old rewards standing. New ones were accumulated."""
        return {
            agent: reward
            for agent, reward in getattr(self.env, "rewards", {}).items()
            if _agree(self._told(agent), before.get(agent, 0) + read_reward(reward))
        }

    def _audit(self, agent: Any) -> None:
        """`last()` should give what was counted since the last turn, if only on top of the past."""
        life, told = self.lives[agent], self._told(agent)
        total, is_strict = life.total, self._reader.specs[life.name].is_strict
        if is_strict or (told and agent in self._audited):
            earlier_total, earlier_told = self._audited.get(agent, (0.0, 0.0))
            counted = total - earlier_total
            is_unzeroed = not is_strict and _agree(told, earlier_told + counted)
            if not (_agree(told, counted) or is_unzeroed):
                self._reader.warn_once(
                    "last",
                    f"Since {agent}'s last turn, the game's rewards add up to {counted:g} for it, "
                    f"but last() gives {told:g}. Tenon counts the first. In each step, zero the "
                    "mover's _cumulative_rewards, clear rewards, set that step's, and then call "
                    "_accumulate_rewards().",
                )
        self._audited[agent] = total, told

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


def _agree(first: float, second: float) -> bool:
    # A game may keep its sums in float32.
    return math.isclose(first, second, rel_tol=1e-3, abs_tol=1e-5)
