"""The players of a comparison, and the one environment that they all play in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tenon import checkpoint
from tenon.agent import Agent, load
from tenon.comparison.terms import Terms, common_task
from tenon.errors import TenonError, brief, warn
from tenon.rollout.rules import apart
from tenon.settings import RandomPlayer
from tenon.settings.values import PATH
from tenon.training import layout

BASELINE = "baseline"
"""The name under which an agent's baseline joins a comparison, as its first player."""
_EXAMPLE = "{'agent': agent, 'rule': rule}"


class Seated(NamedTuple):
    agent: Agent
    options: dict[str, Any]
    """The keyword arguments to pass to `evaluate` and `record`."""


class Lineup:
    def __init__(
        self,
        players: Any,
        env: Any = None,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        parts: Mapping[str, Any] | None = None,
        file_name: str = layout.LATEST,
    ) -> None:
        """Resolves the players. `file_name` is the checkpoint to load from a run's folder."""
        if not (isinstance(players, Mapping) and players):
            raise TenonError(f"compare takes a mapping, such as {_EXAMPLE}, not {brief(players)}.")
        self.groups: dict[Any, list[Any]] = {}
        """The players by name: a rule, or agents and checkpoints that differ only in their seed."""
        for name, given in players.items():
            for label, group in _groups(name, given, file_name):
                if self.groups.setdefault(label, group) is not group:
                    raise TenonError(f"Two players are called {brief(label)}. Rename one.")
        self._trained = [x for group in self.groups.values() for x in group if not _is_a_rule(x)]
        self._parts = parts
        self._terms = terms = list(map(self._terms_of, self._trained))
        rules = [x for group in self.groups.values() for x in group if _is_a_rule(x)]
        baseline = next((x.baseline for x in terms if x.baseline is not None), None)
        if baseline is not None and BASELINE not in self.groups and baseline not in rules:
            self.groups = {BASELINE: [apart(baseline)]} | self.groups
        self.task = common_task(terms, env, kwargs or {}, wrappers)
        for each in terms:
            each.record.check_wrappers_of(self.task.environment)

    def avoid_the_selecting_episodes(self) -> int:
        """Returns the lowest seed whose episodes weren't used to select any best checkpoint."""
        selected = [x for x in self._terms if x.selected_on]
        self.task = replace(
            self.task, passed_over=max((x.selected_on for x in selected), default=0)
        )
        return next(seed for seed in count() if seed not in {x.seed for x in selected})

    @contextmanager
    def seated(self, player: Any) -> Iterator[Seated]:
        """Yields an agent for `player`. In a game, a rule replaces the first agent's learners."""
        task = self.task
        if isinstance(player, Agent):
            own = player._environments.worker_options
            # The agent keeps its own workers, since it may need a process per environment.
            if own.workers or own.ray:
                mixed = task.worker_options._replace(workers=own.workers, ray=own.ray)
                task = replace(task, worker_options=mixed)
            yield Seated(player, {"env": task})
        elif isinstance(player, Path):
            with self._loaded(player) as agent:
                yield Seated(agent, {"env": task})
        elif self._trained and None not in task.environment.spaces():
            with self.seated(self._trained[0]) as (agent, options):
                keys = [seat.place.key for seat in agent._run.seating.learning] or ["*"]
                yield Seated(agent, options | {"opponents": dict.fromkeys(keys, player)})
        else:
            yield Seated(Agent._of_a_rule(task.environment, player), {"env": task})

    def close(self) -> None:
        self.task.environment.close()

    def _loaded(self, file: Path) -> Agent:
        parts, (seats,) = (
            dict(self._parts or {}),
            checkpoint.peek(layout.checkpoint_at(file), "seats"),
        )
        if not any("authority" in seat["spaces"].get("control", ()) for seat in seats):
            parts.pop("baseline", None)
        agent = load(file, parts=parts, progress=False)
        # The task already has the agent's wrappers, or the user has been warned.
        agent._unmentioned_wrappers = ()
        return agent

    def _terms_of(self, player: Agent | Path) -> Terms:
        if isinstance(player, Agent):
            return Terms.of(player)
        # A file from an older Tenon doesn't record how it was selected, so its name is used.
        return Terms.of(self._loaded(player), is_a_file=True, is_a_best=player.name == layout.BEST)


def _is_a_rule(player: Any) -> bool:
    return not isinstance(player, Agent | Path)


def _groups(name: Any, given: Any, file_name: str) -> Iterator[tuple[Any, list[Any]]]:
    if isinstance(given, list | tuple) and given:
        yield name, [x for each in given for _, own in _groups(name, each, file_name) for x in own]
    elif isinstance(given, str | os.PathLike):
        path = PATH.read(str(name), given)
        if (path / layout.STUDY).exists():
            yield from _variants(name, path, file_name)
        else:
            yield name, [path / file_name if path.is_dir() else path]
    elif callable(given) or isinstance(given, Agent | RandomPlayer):
        yield name, [given]
    else:
        raise TenonError(
            f"{name} is {brief(given)}. Pass an agent, a function of the observation, the path of "
            "a checkpoint, run or study, or a list of those for several seeds."
        )


def _variants(name: Any, study: Path, file_name: str) -> Iterator[tuple[Any, list[Path]]]:
    """Yields a name and the runs' checkpoint files for each point of the study's grid."""
    by_point: dict[Path, list[Path]] = {}
    for run in layout.runs_in(study):
        if (run / file_name).exists():
            by_point.setdefault(run.parent, []).append(run / file_name)
    if not by_point:
        raise TenonError(f"No run in {study} has a {file_name} yet. Let the study train first.")
    for point, files in by_point.items():
        steps = [checkpoint.peek(file.with_name(layout.LATEST), "steps")[0] for file in files]
        if min(steps) < 0.9 * max(steps):
            warn(f"The runs in {point} have from {min(steps):,} to {max(steps):,} steps.")
        yield name if point == study else f"{name}/{point.name}", files
