"""What a checkpoint remembers of its environment, and getting the environment back from that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import gymnasium

from tenon import checkpoint
from tenon.envs import registry
from tenon.envs.environment import Environment
from tenon.envs.no_simulator import nothing_to_play_in
from tenon.envs.wrapping import wrappers_of
from tenon.errors import TenonError, brief, warn
from tenon.storage.packing import can_be_packed


@dataclass(frozen=True)
class EnvRecord:
    name: str
    registered_id: str | None
    kwargs: dict[str, Any]
    lost_kwargs: list[str]
    """The names of arguments that weren't plain data."""
    wrappers: list[str] = field(default_factory=list)
    """Their names alone, since they are code."""
    has_a_simulator: bool = True
    calls: list[str] = field(default_factory=list)
    """The names of the methods that `call_env` has called."""
    partial: list[Any] | None = None
    """The name and the keywords that a `functools.partial` held."""

    @classmethod
    def of(cls, environment: Environment) -> Self:
        arguments = environment.arguments
        kept = {key: each for key, each in arguments.items() if can_be_packed(each)}
        lost = [key for key in arguments if key not in kept]
        wrappers = [wrapper.name for wrapper in environment.wrappers]
        names = environment.name, environment.registered_id
        calls = list(dict.fromkeys(call.name for call in environment.calls))
        more: Any = environment.has_a_simulator, calls, environment.as_a_partial
        return cls(*names, kept, lost, wrappers, *more)

    @classmethod
    def in_file(cls, file: Path) -> Self:
        (saved,) = checkpoint.peek(file, "environment")
        with checkpoint.blaming_damage(file):
            return cls(**saved)

    def is_named(self, name: str) -> bool:
        """Whether `name` is this environment's, though its file may have moved."""
        return name.rpartition(":")[2] == self.name.rpartition(":")[2]

    @property
    def in_a_config(self) -> tuple[str, dict[str, Any]]:
        """Its name and arguments. Better one that must be completed than one of another run."""
        name, kwargs = self.partial or (self.name, {})
        if self.lost_kwargs:
            name = f"<{name} with its arguments {', '.join(self.lost_kwargs)}>"
        elif self.calls:
            name = f"<{name} after its {', '.join(self.calls)}>"
        elif not (self.registered_id or re.search("[:<]", name) or name in gymnasium.registry):
            name = f"<{name}>"
        return name, kwargs | self.kwargs

    def remake(
        self, kwargs: dict[str, Any] | None = None, wrappers: Sequence[Any] = ()
    ) -> Environment:
        """Makes the environment from its id. Nothing that the checkpoint names is imported."""
        if not self.has_a_simulator:
            raise nothing_to_play_in()
        reason = "it had no registered id"
        if self.registered_id is not None:
            try:
                spec = registry.registered(self.registered_id)
            except TenonError:
                reason = "its id is not registered here"
            else:
                environment = Environment(spec, kwargs, wrappers)
                environment.name = self.name
                return self.complete(environment)
        flag = (
            self.name if re.fullmatch(r"[^<>()\x00-\x1f]+:[\w./-]+", self.name) else "FILE.py:Name"
        )
        raise TenonError(
            f"This agent needs its environment, {brief(self.name)}, because {reason}. Pass "
            f"--env {flag} or, in Python, env=."
        )

    def complete(self, given: Any, wrappers: Sequence[Any] = ()) -> Environment:
        """The given environment, with the saved arguments if it is the one that they were for."""
        environment = (
            given if isinstance(given, Environment) else Environment(given, None, wrappers)
        )
        if wrappers and not environment.wrappers:
            environment.wrappers = wrappers_of(wrappers)
        if environment.can_be_copied and self.is_named(environment.name):
            if missing := [key for key in self.lost_kwargs if key not in environment.kwargs]:
                raise TenonError(
                    f"{brief(self.name)} was made with arguments that a checkpoint can't hold: "
                    f"{brief(missing)}. Pass, as env, a function that makes it with them."
                )
            self._require_wrappers([wrapper.name for wrapper in environment.wrappers])
            environment.default_to(self.kwargs)
        return environment

    def say_if_another(self, environment: Environment) -> None:
        """A script that made the first stage may well pass that again."""
        records = (replace(x, calls=[]) for x in (self, EnvRecord.of(environment)))
        (was, before), (name, kwargs) = (record.in_a_config for record in records)
        is_alike = repr(sorted(before.items())) == repr(sorted(kwargs.items()))
        if not (is_alike and was.rpartition(":")[2] == name.rpartition(":")[2]):
            warn(
                f"set_env had moved this run to {was} with {brief(before)}, and it is now given "
                f"{name} with {brief(kwargs)}. To go on where it was, pass the first."
            )

    def _require_wrappers(self, given: list[str]) -> None:
        if self.wrappers and not given:
            raise TenonError(
                f"{brief(self.name)} was wrapped in {', '.join(map(brief, self.wrappers))}, and a "
                "checkpoint holds no code. Pass each again: --wrapper, or wrappers= in Python."
            )
        was, now = ([x.rpartition(":")[2] for x in each] for each in (self.wrappers, given))
        if was != now:
            warn(f"The agent was trained with the wrappers {was}, and is now given {now}.")
