"""Calls a method of the user's environment, for `Agent.call_env`."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from gymnasium.vector import VectorEnv

from tenon.envs.faults import blaming
from tenon.envs.kinds import core_of, has_attribute, method_of
from tenon.envs.single_agent import BatchedEnv
from tenon.envs.state import digest
from tenon.errors import TenonError, brief, nearest
from tenon.redaction import names_a_secret, remember_secrets, secrets_in, texts_in


class Outcome(NamedTuple):
    """The result of making one call in several environments."""

    results: list[Any]
    has_changed: bool
    """Whether the call changed the first environment's attributes."""
    has_a_secret: bool = False

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Outcome":
        results, changes, secrets = zip(*parts, strict=True)
        return Outcome([x for own in results for x in own], any(changes), any(secrets))


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def copied(self) -> "Call":
        """Returns the call with copies of its arguments, so later changes don't affect it."""
        keywords = {key: _copied(each) for key, each in self.keywords.items()}
        return Call(self.name, tuple(map(_copied, self.arguments)), keywords)

    @property
    def subject(self) -> str:
        """A key for what the call refers to, ignoring the values that it passes.

        `set("gain", 1)` and `set("gain", 2)` have the same subject. `set("lag", 1)` has another.
        """

        def label(value: Any, is_an_index: bool = False) -> Any:
            if isinstance(value, Mapping):
                return list(value)
            return value if isinstance(value, str | int if is_an_index else str) else None

        last = len(self.arguments) - 1
        positional = [label(each, n < last) for n, each in enumerate(self.arguments)]
        return repr((self.name, positional, [(k, label(x)) for k, x in self.keywords.items()]))

    def make(self, envs: Sequence[Any]) -> Outcome:
        """Makes the call in each environment. A failed one is passed as None and gives None."""
        if (first := next((env for env in envs if env is not None), None)) is None:
            return Outcome([None] * len(envs), True, self._has_a_secret(None))
        has_a_secret, before = self._has_a_secret(first), digest(first)
        results = [x for env in envs for x in ([None] if env is None else self._on(env))]
        # A vector environment may use other processes, where changes can't be seen.
        is_hidden = isinstance(first, VectorEnv) and not hasattr(core_of(first), "envs")
        return Outcome(results, is_hidden or digest(first) != before, has_a_secret)

    def again_on(self, env: Any) -> None:
        """Replays the call in a new environment. If that fails, resets it and tries again."""
        try:
            self._on(env)
        except TenonError:
            with blaming("The environment's reset"):
                env.reset(seed=0)
            self._on(env)

    def _on(self, env: Any) -> list[Any]:
        """Makes the call on `env`, and returns one result for each environment in it."""
        if isinstance(env, BatchedEnv):
            raise TenonError(
                "call_env needs a Python environment that Tenon can reach directly. Change this "
                "one's arguments with set_env(env_kwargs=...)."
            )
        core, (name, arguments, keywords) = core_of(env), self.copied()
        has_copies = isinstance(env, VectorEnv) and hasattr(core, "call")
        # Asking a vector environment's subprocess for a missing method would crash it.
        if has_copies and all(core.call("has_wrapper_attr", name)):
            with blaming(f"The environment's {name}"):
                return list(map(_copied, core.call(name, *arguments, **keywords)))
        with blaming(f"The environment's {name}"):
            if not has_attribute(env, name):
                raise TenonError(
                    f"The environment has no method {brief(name)}, and no such attribute."
                    f"{nearest(name, dir(core))}"
                )
            if callable(found := method_of(env, name)):
                return [_copied(found(*arguments, **keywords))]
        if arguments or keywords:
            raise TenonError(
                f"The environment's {name} is an attribute, and takes no arguments. To set it, "
                f"use call_env('set_wrapper_attr', {name!r}, value), or add a method."
            )
        return [_copied(found)]

    def _has_a_secret(self, env: Any) -> bool:
        """Returns whether the arguments hold a secret, and registers any for redaction.

        The names of the method and its parameters count too, as in `login(password)`.
        """
        named = {self.name: list(self.arguments), **self.keywords}
        with suppress(TypeError, ValueError, TenonError):
            signature = inspect.signature(method_of(env, self.name))
            named |= signature.bind(*self.arguments, **self.keywords).arguments
        for key in filter(names_a_secret, texts_in(self.arguments[:1])):
            named[key] = list(self.arguments[1:])
        remember_secrets(named)
        return bool(secrets_in(named))


def _copied(value: Any) -> Any:
    """Returns a deep copy. A function or a handle, such as an open file, is returned as is."""
    try:
        return value if callable(value) else copy.deepcopy(value)
    except Exception:
        return value
