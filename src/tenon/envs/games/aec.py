"""Adapts PettingZoo's turn-based (AEC) interface."""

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
        """Steps past agents that are done, until one has to act or the game is over.

        An agent that is done keeps receiving rewards until its turn comes, as with `last()`.
        """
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
        """Calls `step(None)` for each agent after the game ends, only to collect rewards.

        A game that doesn't support these dead steps ends without them.
        """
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
                # If no agent left, the game treated None as a move or has restarted itself.
                if len(env.agents) >= count:
                    break
                self._pay(self._rewards.read(self.lives, (), is_live=False))
        for agent in self.lives:
            self._collect(agent)

    def _warn_of_dead_step(self, error: Exception) -> None:
        # Training can continue, so `tenon check` leaves this to PettingZoo's own checker.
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
            # A game may raise for a removed agent, since PettingZoo's loop never observes one.
            if agent in self.env.agents:
                raise
            return None

    def _info(self, agent: Any) -> Mapping[str, Any]:
        return getattr(self.env, "infos", {}).get(agent) or {}


@contextmanager
def _left_as_it_was(game: Any) -> Iterator[None]:
    """Restores the game's lists and dictionaries after dead steps have emptied them.

    The game's `render` may need them, and its `reset` may not refill them.
    """
    own = vars(game)
    kept = {name: own[name] for name in _CHANGED_BY_DEAD_STEPS if name in own}
    own.update({name: copy.copy(x) for name, x in kept.items() if isinstance(x, list | dict)})
    try:
        yield
    finally:
        own.update(kept)
