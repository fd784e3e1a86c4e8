"""Who is compared, and the one environment that they all play in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tenon import checkpoint
from tenon.agent import Agent, load
from tenon.envs.environment import Environment
from tenon.errors import TenonError, brief, warn
from tenon.settings import RandomPlayer
from tenon.settings.values import PATH
from tenon.training import layout
from tenon.training.env_record import EnvRecord

_EXAMPLE = "{'agent': agent, 'rule': rule}"


class Seated(NamedTuple):
    agent: Agent
    options: dict[str, Any]
    """For `evaluate` and `record`."""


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
        """`file_name` is that of the checkpoint that a run's folder stands for."""
        if not (isinstance(players, Mapping) and players):
            raise TenonError(f"compare takes a mapping, such as {_EXAMPLE}, not {brief(players)}.")
        self.groups: dict[Any, list[Any]] = {}
        """By name: a rule, or agents and checkpoints that differ only in their seed."""
        for name, given in players.items():
            for label, group in _groups(name, given, file_name):
                if self.groups.setdefault(label, group) is not group:
                    raise TenonError(f"Two players are called {brief(label)}. Rename one.")
        self._trained = [x for group in self.groups.values() for x in group if not _is_a_rule(x)]
        self._parts = parts
        self._environment = self._common(env, dict(kwargs or {}), wrappers)

    @contextmanager
    def seated(self, player: Any) -> Iterator[Seated]:
        """In a game, a rule takes the places of the first agent's learners."""
        environment = self._environment
        if isinstance(player, Agent):
            yield Seated(player, {"env": environment})
        elif isinstance(player, Path):
            with load(player, parts=self._parts, progress=False) as agent:
                yield Seated(agent, {"env": environment})
        elif self._trained and None not in environment.spaces():
            with self.seated(self._trained[0]) as (agent, options):
                keys = [seat.place.key for seat in agent._run.seating.learning] or ["*"]
                yield Seated(agent, options | {"opponents": dict.fromkeys(keys, player)})
        else:
            copies = environment.fixed_size() or 1
            with Agent(environment, player, num_envs=copies, workers=0, progress=False) as agent:
                yield Seated(agent, {})

    def close(self) -> None:
        self._environment.close()

    def _common(self, env: Any, kwargs: dict[str, Any], wrappers: Sequence[Any]) -> Environment:
        records = list(map(_record_of, self._trained))
        if env is not None:
            environment = Environment(env, kwargs, wrappers)
        elif not records:
            raise TenonError("Rules have no environment of their own. Pass env=, or --env.")
        else:
            with_one = (x for x, y in zip(self._trained, records, strict=True) if y.has_a_simulator)
            if isinstance(first := next(with_one, self._trained[0]), Agent):
                own = first._environments.own
                environment = own.twin() if own.can_be_copied else own
            else:
                environment = _record_of(first).remake(kwargs, wrappers)
            for other in (x for x in records if x.has_a_simulator):
                if not other.is_named(environment.name):
                    raise _ambiguous(f"in {environment.name} and in {other.name}")
        # A name alone stands for the environment with the arguments that it was trained with.
        alike = [x for x in records if environment.can_be_copied and x.is_named(environment.name)]
        for key in {key for record in alike for key in record.kwargs} - kwargs.keys():
            if len(values := {brief(record.kwargs.get(key, "left out")) for record in alike}) > 1:
                raise _ambiguous(f"with {key} {' and '.join(sorted(values))}")
        wrapped = {str([x.rpartition(":")[2] for x in record.wrappers]) for record in alike}
        if len(wrapped) > 1 and not wrappers:
            raise _ambiguous(f"with the wrappers {' and '.join(sorted(wrapped))}")
        for agent in (x for x in self._trained if isinstance(x, Agent)):
            if (record := agent._run.env_record) in alike:
                record.complete(environment, agent._environments.wrappers)
            # Its simulator may allow only one copy at a time.
            if agent._run.num_envs == 1:
                agent._environments.close()
        for record in alike:
            record.complete(environment)
        return environment


def _is_a_rule(player: Any) -> bool:
    return not isinstance(player, Agent | Path)


def _record_of(player: Agent | Path) -> EnvRecord:
    return player._run.env_record if isinstance(player, Agent) else EnvRecord.in_file(player)


def _ambiguous(how: str) -> TenonError:
    return TenonError(
        f"The agents were trained {how}, and all are to play in one environment. Pass env= a "
        "function that makes it, or use --env and --env-kwargs."
    )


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
    """Each point of the study's grid."""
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
