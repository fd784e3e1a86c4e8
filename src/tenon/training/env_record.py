"""A checkpoint's description of its environment, from which the environment can be remade."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import gymnasium

from tenon import checkpoint
from tenon.envs import registry
from tenon.envs.call_log import CallLog
from tenon.envs.environment import Environment
from tenon.envs.fmus.named import names_an_fmu
from tenon.envs.layers import running_statistics_in
from tenon.envs.no_simulator import nothing_to_play_in
from tenon.envs.wrapping import wrappers_of
from tenon.errors import TenonError, brief, quoted, warn
from tenon.redaction import without_secrets
from tenon.storage.packing import can_be_packed
from tenon.storage.withholding import checksum, shareable, withheld_from
from tenon.training import layout


@dataclass(frozen=True)
class EnvRecord:
    name: str
    registered_id: str | None
    kwargs: dict[str, Any]
    lost_kwargs: list[str]
    """The names of arguments that weren't plain data."""
    wrappers: list[str] = field(default_factory=list)
    """The wrappers' names. The wrappers themselves are code, and can't be saved."""
    has_a_simulator: bool = True
    calls: list[str] = field(default_factory=list)
    """The names of the methods that `call_env` had called, if a file couldn't hold the calls."""
    partial: list[Any] | None = None
    """The name and the keywords that a `functools.partial` held."""
    log: CallLog = field(default_factory=CallLog)
    expects: list[str] | None = None
    """The class names of the wrappers that the policy may depend on, however they were applied."""
    may_have_statistics: bool = True
    """Whether a wrapper may have used running normalization. Only older Tenon runs allow that."""

    @classmethod
    def of(cls, environment: Environment) -> Self:
        arguments, held = environment.arguments, environment.partly_given
        kept = {key: each for key, each in arguments.items() if can_be_packed(each)}
        return cls(
            environment.name,
            environment.registered_id,
            kept,
            lost_kwargs=[key for key in arguments if key not in kept],
            wrappers=[wrapper.name for wrapper in environment.wrappers],
            has_a_simulator=environment.has_a_simulator,
            partial=list(held) if held and can_be_packed(held[1]) else None,
            log=environment.calls,
            expects=environment.expected_wrappers,
            may_have_statistics=bool(running_statistics_in(environment.first())),
        )

    @classmethod
    def in_file(cls, file: Path) -> Self:
        (saved,) = checkpoint.peek(file, "environment")
        with checkpoint.blaming_damage(file):
            return cls.restore(saved, file)

    @classmethod
    def restore(cls, saved: dict[str, Any], file: Path) -> Self:
        """Restores a record, taking any omitted large arguments from the latest checkpoint."""
        record = replace(cls(**saved), log=CallLog.restore(saved.get("log", [])))
        latest = layout.whole_beside(file)
        if file == latest or not (withheld_from(record.kwargs) and latest.is_file()):
            return record
        whole = cls.in_file(latest).kwargs
        marks = shareable(whole)
        gaps = [key for key in withheld_from(record.kwargs) if key in withheld_from(marks)]
        found = {
            key: whole[key] for key in gaps if checksum(marks[key]) == checksum(record.kwargs[key])
        }
        return replace(record, kwargs=record.kwargs | found)

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        """Returns plain data without secrets. `policy_only` also leaves out large values."""
        cut: Any = shareable if policy_only else without_secrets
        log, lost_calls = self.log.snapshot(policy_only)
        return vars(self) | {
            "kwargs": cut(self.kwargs),
            "partial": self.partial and [self.partial[0], cut(self.partial[1])],
            "calls": list(dict.fromkeys(self.calls + lost_calls)),
            "log": log,
        }

    @property
    def all_kwargs(self) -> dict[str, Any]:
        """The environment's arguments, including the keywords of a `functools.partial`."""
        return (self.partial[1] if self.partial else {}) | self.kwargs

    @property
    def expected_wrappers(self) -> list[str]:
        """The expected wrappers. Older files name only those that were passed as `wrappers`."""
        return (
            [x.rpartition(":")[2] for x in self.wrappers] if self.expects is None else self.expects
        )

    def is_of(self, environment: Environment) -> bool:
        """Returns whether the saved arguments and calls apply to `environment`.

        They also apply to a partial that supplies what the file lacks, such as a password.
        """
        name, keywords = environment.partly_given or ("", {})
        gaps = {*withheld_from(self.kwargs), *self.lost_kwargs}
        fills_gaps = bool(gaps) and gaps <= keywords.keys() and self.is_named(name)
        return environment.can_be_copied and (fills_gaps or self.is_named(environment.name))

    def is_named(self, name: str) -> bool:
        """Returns whether `name` names this environment, even if its source file has moved."""
        if registry.names_a_model(name) or names_an_fmu(name):
            return Path(name).name == Path(self.name).name
        return name.rpartition(":")[2] == self.name.rpartition(":")[2]

    @property
    def in_a_config(self) -> tuple[str, dict[str, Any]]:
        """The environment's name and arguments for a config file.

        If they can't reproduce the environment, the name is a placeholder for the user to replace.
        That is safer than a config that describes a different run.
        """
        name = self.partial[0] if self.partial else self.name
        if self.lost_kwargs:
            name = f"<{name} with its arguments {', '.join(self.lost_kwargs)}>"
        elif calls := self.calls + self.log.names:
            name = f"<{name} after its {', '.join(calls)}>"
        elif not (
            self.registered_id
            or registry.names_a_model(name)
            or names_an_fmu(name)
            or re.search("[:<]", name)
            or name in gymnasium.registry
        ):
            name = f"<{name}>"
        return name, shareable(self.all_kwargs)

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
        if registry.names_a_model(self.name) or self.name.endswith(" DynamicsModel>"):
            reason, flag = "it was a model", self.name if self.name[0] != "<" else "MODEL.tenon"
        if names_an_fmu(self.name.removesuffix(">")):
            reason = "an FMU is code, which runs only where you name it"
            flag = quoted(self.name) if names_an_fmu(self.name) else flag
        raise TenonError(
            f"This agent needs its environment, {brief(self.name)}, because {reason}. Pass "
            f"--env {flag} or, in Python, env=."
        )

    def complete(self, given: Any, wrappers: Sequence[Any] = ()) -> Environment:
        """Returns the given environment, with the saved arguments and calls if they are its own."""
        environment = (
            given if isinstance(given, Environment) else Environment(given, None, wrappers)
        )
        if wrappers and not environment.wrappers:
            environment.wrappers = wrappers_of(wrappers)
        if not self.is_of(environment):
            return environment
        # If this is the partial used in training, the saved arguments override its keywords, as
        # they did then.
        is_the_same = self.is_named(environment.name)
        keywords = {} if is_the_same else (environment.partly_given or ("", {}))[1]
        supplied = environment.kwargs | dict(keywords)
        if missing := [key for key in self.lost_kwargs if key not in supplied]:
            raise TenonError(
                f"{brief(self.name)} was made with arguments that a checkpoint can't hold: "
                f"{brief(missing)}. Pass them as env_kwargs, or as env a function that makes it "
                "with them."
            )
        self._require_wrappers([wrapper.name for wrapper in environment.wrappers])
        environment.default_to({key: x for key, x in self.kwargs.items() if key not in keywords})
        # A call might undo an argument that the user has changed.
        if not environment.calls and self.has_arguments(environment.kwargs | dict(keywords)):
            environment.calls = self.log
        return environment

    def has_arguments(self, kwargs: dict[str, Any]) -> bool:
        """Returns whether these arguments equal the saved ones, as far as the file can tell."""
        plain = {key: x for key, x in kwargs.items() if key not in self.lost_kwargs}
        if not (plain.keys() <= self.kwargs.keys() and can_be_packed(plain)):
            return False
        saved = {key: self.kwargs[key] for key in plain}
        return checksum(shareable(plain)) == checksum(shareable(saved))

    def check_wrappers_of(self, environment: Environment) -> None:
        """Warns or raises if the environment's wrappers may change the units the policy sees."""
        if complaint := running_statistics_in(environment.first()):
            if not self.may_have_statistics:
                raise TenonError(complaint)
            warn(complaint)
        missing = [x for x in self.expects or () if x not in environment.all_wrappers]
        if missing and environment.has_a_simulator:
            warn(
                f"The policy was trained inside {self.described(missing)}, which "
                f"{environment.name} lacks. Unless that gives the same observations and takes the "
                "same actions without, the policy will act wrongly. Wrap it in the same way."
            )

    def described(self, classes: Sequence[str]) -> str:
        """Names these wrappers, and the functions that made them, for a message."""
        makers = [x for name in self.wrappers if (x := name.rpartition(":")[2]) not in classes]
        given = f" (wrappers: {', '.join(makers)})" * bool(makers)
        return f"the wrapper{'s' * (len(classes) > 1)} {', '.join(classes)}{given}"

    def say_if_another(self, environment: Environment) -> None:
        """Warns if `environment` differs from the one that `set_env` last switched to.

        A script that made the first stage's environment is likely to pass that one again.
        """
        records = (replace(x, calls=[], log=CallLog()) for x in (self, EnvRecord.of(environment)))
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
