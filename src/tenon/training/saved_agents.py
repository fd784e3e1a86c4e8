"""Opens the agents that are given as players or as `start_from`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenon.errors import TenonError, brief
from tenon.seats.arranging import Saved, no_weights
from tenon.seats.imported import ImportedSeat
from tenon.seats.seating import Seating
from tenon.seats.stable_baselines import is_a_model, is_a_torch_module
from tenon.settings import ALGORITHMS, RandomPlayer
from tenon.settings.values import PATH
from tenon.training import layout
from tenon.training.run import Run


def saved_agent(name: str, given: Any, parts: Mapping[Any, Any] | None = None) -> Saved:
    """Returns the seats of an agent, or of its file. `name` is the argument that gave it."""
    if isinstance(given, Saved):
        return given
    if run := _run_of(given):
        return Saved(run.seating, repr(given))
    if is_a_model(given):
        seat = ImportedSeat.of(given)
        return Saved(Seating([seat], {None: None}), seat.origin)
    if is_a_torch_module(given):
        raise TenonError(
            f"{name} is a PyTorch module. If it is a Stable-Baselines3 policy, pass its model. "
            "Otherwise clone it, as docs/from-stable-baselines3.md shows."
        )
    if callable(given) or isinstance(given, RandomPlayer):
        raise no_weights(brief(given))
    file = layout.checkpoint_at(PATH.read(name, given))
    return Saved(Run.read(file, {}, parts or {}).seating, os.fspath(given))


def with_saved_agents(players: Mapping[Any, Any]) -> dict[Any, Any]:
    """Returns the players, with each agent or file among them opened."""

    def opened(player: Any) -> Any:
        if not (_run_of(player) or isinstance(player, str | os.PathLike)):
            return player
        if str(player).lower() in (*ALGORITHMS, "random") and not Path(str(player)).exists():
            raise TenonError(
                f"Text names a player's file, and there is no file {player!r}. Pass an object, "
                "such as tenon.PPO() or tenon.RandomPlayer()."
            )
        return saved_agent("A player", player)

    return {key: opened(player) for key, player in players.items()}


def _run_of(given: Any) -> Run | None:
    """Returns the run of an `Agent`, whose class this package can't import."""
    return run if isinstance(run := getattr(given, "_run", None), Run) else None
