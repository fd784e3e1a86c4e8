"""The user's environment, in whichever form it was given, and the copies that are made of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tenon.envs import code, registry
from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.calls import Call
from tenon.envs.failures import FailureBudget
from tenon.envs.faults import blame, blaming
from tenon.envs.games import declarations
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.games.shard import GameShard
from tenon.envs.gymnasium_envs import GymnasiumBatch, GymnasiumShard
from tenon.envs.jax_envs.protocol import is_pure
from tenon.envs.kinds import core_of, is_environment, method_of, name_of, spaces_of
from tenon.envs.no_simulator import NoSimulator
from tenon.envs.single_agent import BatchedEnv
from tenon.envs.vector import VectorBatch
from tenon.envs.workers.pool import NO_WORKERS, ShardFactory, WorkerOptions, WorkerPool
from tenon.envs.workers.shard import Shard, close_all
from tenon.envs.wrapping import wrapped, wrappers_of
from tenon.errors import TenonError, brief
from tenon.settings.players import Name, listed
from tenon.spaces.context import Context
from tenon.spaces.interface import SpacePair
from tenon.storage.packing import can_be_packed

DEFAULT_COPIES = 8

_ONE_AT_A_TIME = (
    "Another copy was already open. If a process can hold only one, pass num_envs=1, or give each "
    "copy a process of its own, with as many workers as num_envs."
)


class Environment:
    """Nothing is made until it is needed, and only what was made here is closed."""

    def __init__(
        self,
        given: Any,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Any] | None = (),
    ) -> None:
        found = registry.find(given)
        if not isinstance(kwargs, Mapping | None):
            raise TenonError(
                f"env_kwargs takes a mapping, such as {{'g': 9}}, not {brief(kwargs)}."
            )
        self.kwargs, self.wrappers = dict(kwargs or {}), wrappers_of(wrappers)
        self.name = given if isinstance(given, str) else name_of(found)
        """For messages and the run's settings. Tenon never makes an environment from it."""
        self.registered_id: str | None = None
        """An id that makes this very environment again."""
        self.calls: list[Call] = []
        """Those that every copy has had, and that each new one gets."""
        self._found = found
        self._recipe = _recipe(given, found)
        self._factory: Callable[..., Any] | None = None
        self._envs: list[Any] = []
        self._twins_envs: list[Any] = []

        if isinstance(found, registry.Registered):
            self._factory = found.make
            self.registered_id = found.id if found.is_listed else None
        elif callable(found) and not is_environment(found):
            self._factory = found
        else:
            self._envs.append(wrapped(found, self.wrappers, "env is"))
            # Pure functions have no state of their own, so one instance serves as many.
            self._factory = (lambda: found) if is_pure(found) else None
            if self.kwargs:
                raise TenonError(
                    "env_kwargs can't apply to an environment that is already made. "
                    "Pass its class or id, or leave env_kwargs out."
                )

    @property
    def can_be_copied(self) -> bool:
        return self._factory is not None

    @cached_property
    def has_a_simulator(self) -> bool:
        return not isinstance(self.first(), NoSimulator)

    @property
    def steps_single_copies(self) -> bool:
        """Whether Tenon makes each copy and steps it, and so can do that in another process."""
        return self.can_be_copied and not isinstance(self.first(), BatchedEnv | VectorEnv)

    @property
    def arguments(self) -> dict[str, Any]:
        """The user's, and any that Tenon chose."""
        chosen = env.arguments if isinstance(env := self.first(), BatchedEnv) else {}
        return {**self.kwargs, **chosen}

    @property
    def as_a_partial(self) -> list[Any] | None:
        """The name and keywords of what it was given in, if a config file can say them."""
        given = self._found
        is_plain = isinstance(given, partial) and not given.args and can_be_packed(given.keywords)
        return [name_of(given.func), dict(given.keywords)] if is_plain else None

    @property
    def stacks_frames(self) -> bool:
        return isinstance(env := self.first(), BatchedEnv) and env.stacks_frames

    def default_to(self, saved: dict[str, Any]) -> None:
        """Takes a checkpoint's arguments where the user gave none."""
        if isinstance(self._found, registry.Registered):
            saved = self._found.as_saved(saved)
        self.kwargs = saved | self.kwargs

    def twin(self) -> "Environment":
        """The same environment, with copies of its own."""
        twin = copy(self)
        twin._envs, twin._twins_envs = [], self._envs
        return twin

    def with_arguments(self, kwargs: Any) -> "Environment":
        """The same with these changed. It has had no calls, which might undo the change."""
        changed = Environment(self._found, kwargs, self.wrappers)
        changed.name, changed.kwargs = self.name, self.kwargs | changed.kwargs
        changed._recipe = self._recipe
        return changed

    def shares_a_copy_with(self, other: "Environment") -> bool:
        return any(
            core_of(ours) is core_of(theirs) for ours in self._envs for theirs in other._envs
        )

    def first(self) -> Any:
        return self._first(1)[0]

    def spaces(self) -> dict[Name, SpacePair]:
        """By agent."""
        return spaces_of(self.first())

    def context(self) -> Context:
        """What a centralized critic can be shown."""
        if not declarations.is_game(env := self.first()):
            raise TenonError(
                f"centralized_critic is for games, and {self.name} has one agent. Leave it out."
            )
        return declarations.context_of(env, self.spaces())

    def require_fit(self, specs: Mapping[Name, AgentSpec]) -> None:
        for env in self._first(max(len(self._envs), 1)):
            spaces = spaces_of(env)
            if spaces.keys() != specs.keys():
                ours, theirs = ("one agent" if None in x else listed(x) for x in (specs, spaces))
                raise TenonError(
                    f"The agent was made for {ours}, but {self.name} has {theirs}. Pass an "
                    "environment with the same agents."
                )
            for name, spec in specs.items():
                spec.interface.require_same(spaces[name], "" if name is None else f"{name}'s ")

    def time_limit(self) -> int | None:
        # TimeLimit's own attribute comes first, since a spec may be absent or out of date.
        env, name = self.first(), "_max_episode_steps"
        if isinstance(env, BatchedEnv):
            return env.max_episode_steps
        core = core_of(env)
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            return core.get_attr(name)[0] if all(core.call("has_wrapper_attr", name)) else None
        if isinstance(env, Env) and env.has_wrapper_attr(name):
            return env.get_wrapper_attr(name)
        return getattr(getattr(env, "spec", None), "max_episode_steps", None)

    def method(self, name: str) -> Callable[..., Any] | None:
        """One copy's, for what doesn't depend on a copy's state."""
        if (found := method_of(owner := self.first(), name)) is None:
            return None

        def call(*arguments: Any) -> Any:
            nonlocal owner, found
            # Copies are closed when they fail, or move to a worker.
            if self.first() is not owner:
                found = method_of(owner := self.first(), name)
            try:
                return found(*arguments)
            except Exception as error:
                raise blame(f"{self.name}'s {name}", error) from error

        return call

    def fixed_size(self) -> int | None:
        """The number of copies, where it isn't Tenon's to choose."""
        if isinstance(env := self.first(), VectorEnv):
            return env.num_envs
        return None if self.can_be_copied and self.has_a_simulator else 1

    def applicable(self, options: WorkerOptions) -> WorkerOptions:
        """Without those that `open` would refuse."""
        if isinstance(self.first(), BatchedEnv | VectorEnv):
            return NO_WORKERS
        return options if self.can_be_copied else WorkerOptions(failure_rate=options.failure_rate)

    def require_no_workers(self, options: WorkerOptions) -> None:
        if options.is_asked_for:
            raise self._refusal("workers, ray and step_timeout")
        if options.failure_rate:
            raise self._refusal("max_failure_rate")

    def open(
        self,
        specs: Mapping[Name, AgentSpec],
        copies: int,
        worker_options: WorkerOptions = NO_WORKERS,
    ) -> EnvBatch:
        """A batch of `copies` copies, or of as many as there are if their number is fixed."""
        self.require_fit(specs)
        first, copies = self.first(), self.fixed_size() or copies
        rate = worker_options.failure_rate
        if worker_options.is_asked_for and not self.steps_single_copies:
            self.require_no_workers(worker_options)
        if isinstance(first, BatchedEnv | VectorEnv):
            self.require_no_workers(worker_options)
            if isinstance(first, BatchedEnv):
                return first.open(specs[None], copies)
            return VectorBatch(first, specs[None])
        if not (worker_options.is_asked_for or self._stands_alone):
            worker_options = worker_options._replace(workers=0)
        room = sum(spec.interface.bytes_per_view for spec in specs.values())
        kind: Any = GameShard if declarations.is_game(first) else GymnasiumShard
        recipe = self._recipe, self.kwargs, [wrapper.recipe for wrapper in self.wrappers]
        existing = partial(self._shard, kind, specs, bool(rate))
        new = partial(_new_shard, recipe, self.calls, kind, specs, bool(rate))
        pool = WorkerPool(
            ShardFactory(kind, existing, new, self.close, 2 * room), copies, worker_options
        )
        batch = (
            MultiAgentBatch(pool, copies, specs)
            if kind is GameShard
            else GymnasiumBatch(pool, copies, specs[None])
        )
        batch.budget = FailureBudget(rate) if rate else None
        return batch

    def close(self) -> None:
        if self.can_be_copied:
            envs, self._envs[:] = self._envs[::-1], []
            close_all(envs)

    @property
    def _stands_alone(self) -> bool:
        """Whether its copies may move to a worker unasked.

        The script's own code, a function, or an argument that isn't plain data may tie them to
        objects that the script goes on using.
        """
        makers = [self._recipe, *(wrapper.recipe for wrapper in self.wrappers)]
        return (
            self.can_be_copied and all(map(_is_importable, makers)) and can_be_packed(self.kwargs)
        )

    def _refusal(self, settings: str) -> TenonError:
        return TenonError(
            f"{settings} can't apply to {self.name}. That needs a Python environment that steps "
            "one copy, given as an id, class or function."
        )

    def _shard(
        self, kind: Any, specs: Mapping[Name, AgentSpec], survives: bool, copies: range
    ) -> Shard[Any]:
        envs = self._first(len(copies))
        self.require_fit(specs)
        return kind(envs, copies, specs, self._remade if survives else None)

    def _remade(self, broken: Any) -> Any:
        """One that was given ready-made can only be reset."""
        if not self.can_be_copied:
            return broken
        if any(env is broken for env in self._envs):
            self._envs[:] = [env for env in self._envs if env is not broken]
            with suppress(Exception):
                close_all([broken])
        return self._first(len(self._envs) + 1)[-1]

    def _first(self, count: int) -> list[Any]:
        while len(self._envs) < count:
            self._envs.append(self._make(self._envs + self._twins_envs))
        return self._envs[:count]

    def _make(self, others: list[Any]) -> Any:
        assert self._factory is not None
        try:
            with blaming(f"Making {self.name}"):
                made = self._factory(**self.kwargs)
        except TenonError as error:
            if not others:
                raise
            raise TenonError(f"{error}\n{_ONE_AT_A_TIME}") from error.__cause__
        env = wrapped(made, self.wrappers, f"{self.name} returned")
        if not isinstance(env, BatchedEnv) and any(
            core_of(env) is core_of(other) for other in others
        ):
            raise TenonError(
                f"{self.name} returned the same environment twice. Make a new one in each call, "
                "or pass that one environment instead of a function."
            )
        for call in self.calls:
            call.again_on(env)
        return env


def _is_importable(maker: Any) -> bool:
    if isinstance(maker, registry.Registered):
        maker = maker.spec.entry_point
    if isinstance(maker, type) and "<locals>" not in maker.__qualname__:
        maker = maker.__module__
    return isinstance(maker, str) and not maker.startswith("__main__")


def _recipe(given: Any, found: Any) -> Any:
    """What another process makes the environment from."""
    place, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    # Not a bare id, which only the user's script may have registered.
    return f"{code.anchored(place)}:{name}" if place else found


def _new_shard(recipe: tuple[Any, ...], calls: list[Call], *arguments: Any) -> Shard[Any]:
    environment = Environment(*recipe)
    environment.calls = calls
    return environment._shard(*arguments)
