"""PettingZoo's turn-based (AEC) interface."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tenon.envs.faults import blame
from tenon.envs.games.adapter import PettingZooAdapter
from tenon.envs.games.rewards import RewardReader
from tenon.errors import TenonError, brief

_DEAD_STEP = (
    "When the selected agent is done, have step call self._was_dead_step(action) and return."
)
_CHANGED_BY_DEAD_STEPS = (
    *("agents", "agent_selection", "terminations", "truncations"),
    *("rewards", "_cumulative_rewards", "infos"),
)


class AECAdapter(PettingZooAdapter):
    def _reset(self, seed: int) -> None:
        self._rewards = RewardReader(self.env, self._reader)
        self.env.reset(seed=seed)
        self._find_mover(is_live=False)

    def _step(self, moves: dict[Any, Any]) -> None:
        self._rewards.note_move(*moves)
        self.env.step(*moves.values())

    def _read_outcome(self) -> None:
        self._find_mover(is_live=True)

    def _find_mover(self, is_live: bool) -> None:
        """Steps past the agents that are done. They earn until their turn comes, as in `last()`."""
        env = self.env
        for _ in range(len(self._names) + 1):
            agents, terminations, truncations = env.agents, env.terminations, env.truncations
            playing = [a for a in agents if not (terminations.get(a) or truncations.get(a))]
            self._admit(playing)
            self._pay(self._rewards.read(self.lives, playing, is_live))
            mover = env.agent_selection if playing else None
            for agent in self.lives:
                if agent not in playing and (not playing or agent == mover or agent not in agents):
                    self._audit(agent)
                    self._end(agent, bool(terminations.get(agent)), bool(truncations.get(agent)))
                    if playing:
                        self._rewards.close(agent)
            if not playing:
                self._take_final_dead_steps()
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
            env.step(None)
            is_live, self._context = False, ()
        raise TenonError(f"{mover} is done, but step(None) doesn't pass the turn on. {_DEAD_STEP}")

    def _take_final_dead_steps(self) -> None:
        """For their rewards alone. A game that has no dead steps is over without them."""
        env = self.env
        with _left_as_it_was(getattr(env, "unwrapped", env)):
            while env.agents and (agent := env.agent_selection) in env.agents:
                self._collect(agent)
                self._rewards.note_move(agent)
                count = len(env.agents)
                try:
                    env.step(None)
                except Exception as error:
                    self._warn_of_dead_step(error)
                    break
                # Or else the game took None for a move, or has begun again by itself.
                if len(env.agents) >= count:
                    break
                self._pay(self._rewards.read(self.lives, (), is_live=False))
        for agent in self.lives:
            self._collect(agent)

    def _warn_of_dead_step(self, error: Exception) -> None:
        # `tenon check` leaves this to PettingZoo's own checker, since training goes on.
        if not any(spec.is_strict for spec in self._reader.specs.values()):
            self._reader.warn_once(
                "dead step",
                f"{blame('After the game had ended, step(None)', error)}. Any rewards of such "
                f"steps are not counted. {_DEAD_STEP}",
            )

    def _audit(self, agent: Any) -> None:
        self._collect(agent, self._reader.specs[self._names[agent]].is_strict)

    def _collect(self, agent: Any, is_strict: bool = False) -> None:
        if agent in self.lives:
            self._pay({agent: self._rewards.settle(agent, is_strict)})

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


@contextmanager
def _left_as_it_was(game: Any) -> Iterator[None]:
    """Dead steps empty a game's lists, which its `render` may need and its `reset` not refill."""
    own = vars(game)
    kept = {name: own[name] for name in _CHANGED_BY_DEAD_STEPS if name in own}
    own.update({name: copy.copy(x) for name, x in kept.items() if isinstance(x, list | dict)})
    try:
        yield
    finally:
        own.update(kept)
