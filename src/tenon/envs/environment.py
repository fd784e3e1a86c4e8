"""Holds the user's environment, in any supported form, and creates instances of it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tenon.envs import code, registry
from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.call_log import CallLog
from tenon.envs.failures import FailureBudget, patiently
from tenon.envs.faults import blame, blaming
from tenon.envs.fmus.environment import FMU
from tenon.envs.fmus.named import NamedFMU
from tenon.envs.games import declarations
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.games.shard import GameShard
from tenon.envs.gymnasium_envs import GymnasiumBatch, GymnasiumShard
from tenon.envs.habits import Habits
from tenon.envs.jax_envs.protocol import is_pure
from tenon.envs.kinds import core_of, is_environment, method_of, name_of, spaces_of
from tenon.envs.layers import influential_wrappers
from tenon.envs.no_simulator import NoSimulator
from tenon.envs.single_agent import BatchedEnv
from tenon.envs.state import detached, digest
from tenon.envs.vector import VectorBatch
from tenon.envs.workers.pool import NO_WORKERS, ShardFactory, WorkerOptions, WorkerPool
from tenon.envs.workers.shard import Shard, close_all
from tenon.envs.wrapping import wrapped, wrappers_of
from tenon.errors import TenonError, brief
from tenon.redaction import remember_secrets
from tenon.settings.players import Name, listed
from tenon.spaces.context import Context
from tenon.spaces.declared import Spaces
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord
from tenon.storage.packing import can_be_packed
from tenon.storage.withholding import checksum, withheld_from

if TYPE_CHECKING:
    from tenon.envs.jax_envs.fitted import FittedEnv

_ONE_AT_A_TIME = (
    "Another instance was already open. If a process can hold only one, pass num_envs=1, or give "
    "each a process of its own, with as many workers as num_envs."
)


class Environment:
    """The user's environment, given as an id, class, function or instance.

    Instances are created only when they are needed, and only those created here are closed.
    """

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
        found = found.trusting(self.kwargs) if isinstance(found, NamedFMU) else found
        self.name = given if isinstance(given, str) else name_of(found)
        """The name for messages and the run's settings. No environment is created from it."""
        self.registered_id: str | None = None
        """A registered id that recreates exactly this environment, if there is one."""
        self.calls, self.habits = CallLog(), Habits()
        self._wrappers_of_the_id = 0
        self._found: Any = found
        self._recipe = _recipe(given, found)
        self._factory: Callable[..., Any] | None = None
        self._envs: list[Any] = []
        self._twins_envs: list[Any] = []
        self._stand_in: Any = None
        self.may_be_down = False
        """Whether failures are tolerated. If so, creating another instance is retried."""
        self._has_been_made = False
        remember_secrets([self.kwargs, found.keywords if isinstance(found, partial) else {}])

        if isinstance(found, registry.Registered):
            self._factory = found.make
            self.registered_id = found.id if found.is_listed else None
        elif isinstance(found, FMU):
            self._factory = found.copy
        elif callable(found) and not is_environment(found):
            self._factory = found
        else:
            self._envs.append(wrapped(found, self.wrappers, "env is"))
            # A JAX environment is stateless, so one instance serves as any number.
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
    def model(self) -> "FittedEnv | None":
        """The environment, if it is a model that was fitted to a log."""
        return env if isinstance(env := self.first(), BatchedEnv) and env.is_fitted else None  # type: ignore[return-value]

    @property
    def table(self) -> TableRecord | None:
        """The column names of an environment that stands for a table, or is an FMU."""
        return core.table if isinstance(core := core_of(self.first()), Spaces | FMU) else None

    @property
    def steps_single_copies(self) -> bool:
        """Whether Tenon creates and steps each instance itself, so that workers can be used."""
        return self.can_be_copied and not isinstance(self.first(), BatchedEnv | VectorEnv)

    @property
    def arguments(self) -> dict[str, Any]:
        """The user's keyword arguments, plus any that Tenon chose."""
        chosen = env.arguments if isinstance(env := self.first(), BatchedEnv) else {}
        return {**self.kwargs, **chosen}

    @property
    def expected_wrappers(self) -> list[str]:
        """The names in `all_wrappers`, except the wrappers that a registered id adds."""
        return self.all_wrappers[self._wrappers_of_the_id :]

    @property
    def all_wrappers(self) -> list[str]:
        """The names of wrappers that may change observations or actions, innermost first."""
        if isinstance(env := self.first(), BatchedEnv):
            return [wrapper.name.rpartition(":")[2] for wrapper in self.wrappers]
        return influential_wrappers(env)

    @property
    def partly_given(self) -> tuple[str, Mapping[str, Any]] | None:
        """The function's name and keywords, if given a keyword-only `functools.partial`."""
        given = self._found
        is_plain = isinstance(given, partial) and not given.args
        return (name_of(given.func), dict(given.keywords)) if is_plain else None

    def terms(self) -> list[Any]:
        """Returns a value that identifies the task, using the arguments' current values."""
        maker: Any = self._found.func if isinstance(self._found, partial) else self._found
        # A factory function may read a task parameter from one of the script's variables.
        used: Any = ()
        # Reading a closure variable that is still unassigned raises ValueError.
        with suppress(ValueError):
            used = inspect.getclosurevars(maker)[:2] if inspect.isfunction(maker) else ()
        values = [self.kwargs, *used]
        if isinstance(given := self._found, partial):
            values = [given.keywords | self.kwargs, given.args, *used]
        hashes = [checksum(x) if can_be_packed(x) else digest(x) for x in values]
        if isinstance(self._recipe, str | registry.Registered):
            return [self._recipe, hashes]
        return [id(maker), hashes]

    @property
    def stacks_frames(self) -> bool:
        return isinstance(env := self.first(), BatchedEnv) and env.stacks_frames

    @property
    def takes_turns(self) -> bool:
        return declarations.takes_turns(self.first())

    def default_to(self, saved: dict[str, Any]) -> None:
        """Fills in a checkpoint's arguments wherever the user gave none."""
        if isinstance(self._found, registry.Registered):
            saved = self._found.as_saved(saved)
        gaps = {key: saved[key] for key in withheld_from(self.kwargs) if key in saved}
        self.kwargs = saved | self.kwargs | gaps
        remember_secrets(self.kwargs)

    def twin(self) -> "Environment":
        """Returns an `Environment` for the same task that creates its own instances."""
        twin = copy(self)
        twin._envs, twin._twins_envs = [], self._envs
        return twin

    def with_arguments(self, kwargs: Any) -> "Environment":
        """Returns an `Environment` with these arguments changed.

        Its call log is empty, because replaying the calls might undo the change.
        """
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
        """Returns the observation and action spaces of each agent."""
        return spaces_of(self.first())

    def context(self) -> Context:
        """Returns a description of the input that a centralized critic can get."""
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
                if (table := self.table) and spec.interface.table:
                    table.require_same_meaning(spec.interface.table)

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
        """Returns a method that runs on a detached copy, so it can't affect a live episode."""
        if method_of(self.first(), name) is None:
            return None
        owner, found = None, cast(Any, None)

        def call(*arguments: Any) -> Any:
            nonlocal owner, found
            if self._stand_in is None:
                self._stand_in = detached(self.first())
            if owner is not self._stand_in:
                found = method_of(owner := self._stand_in, name)
            try:
                return found(*arguments)
            except Exception as error:
                raise blame(f"{self.name}'s {name}", error) from error

        return call

    def update_methods(self) -> None:
        """Discards the detached copy that `method` uses, as the original may have changed."""
        self._stand_in = None

    def shorten_calls(self) -> None:
        if self.can_be_copied:
            self.calls.shorten(self._spare)

    def fixed_size(self) -> int | None:
        """Returns the number of parallel environments if it is fixed, and otherwise None."""
        if isinstance(env := self.first(), VectorEnv):
            return env.num_envs
        return None if self.can_be_copied and self.has_a_simulator else 1

    def applicable(self, options: WorkerOptions) -> WorkerOptions:
        """Returns the worker options without those that `open` would reject."""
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
        """Returns a batch of `copies` environments, or of `fixed_size()` if that is set."""
        self.require_fit(specs)
        first, copies = self.first(), self.fixed_size() or copies
        self.may_be_down = bool(rate := worker_options.failure_rate)
        if worker_options.is_asked_for and not self.steps_single_copies:
            self.require_no_workers(worker_options)
        if isinstance(first, BatchedEnv | VectorEnv):
            self.require_no_workers(worker_options)
            if isinstance(first, BatchedEnv):
                return first.open(specs[None], copies)
            return VectorBatch(first, specs[None])
        if isinstance(core := core_of(first), FMU) and self.can_be_copied:
            worker_options = _for_an_fmu(core, copies, worker_options)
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
        batch.budget = FailureBudget(rate, copies) if rate else None
        return batch

    def close(self) -> None:
        if self.can_be_copied:
            envs, self._envs[:], self._stand_in = self._envs[::-1], [], None
            close_all(envs)

    @property
    def _stands_alone(self) -> bool:
        """Whether the instances may move to worker processes without the user asking.

        They may not if they come from the script's own code or a function, or have an argument that
        isn't plain data. Those may refer to objects that the script keeps using.
        """
        makers = [self._recipe, *(wrapper.recipe for wrapper in self.wrappers)]
        return (
            self.can_be_copied and all(map(_is_importable, makers)) and can_be_packed(self.kwargs)
        )

    def _refusal(self, settings: str) -> TenonError:
        return TenonError(
            f"{settings} can't apply to {self.name}. That needs a Python environment that steps "
            "one environment, given as an id, class or function."
        )

    def _shard(
        self, kind: Any, specs: Mapping[Name, AgentSpec], survives: bool, copies: range
    ) -> Shard[Any]:
        envs = self._first(len(copies))
        self.require_fit(specs)
        return kind(envs, copies, specs, self._remade if survives else None)

    def _remade(self, broken: Any) -> Any:
        """Replaces a failed instance. One that the user passed in is returned, to be reset."""
        if not self.can_be_copied:
            return broken
        if any(env is broken for env in self._envs):
            self._envs[:] = [env for env in self._envs if env is not broken]
            self.update_methods()
            with suppress(Exception):
                close_all([broken])
        # No retry here: the batch waits between attempts, and counts each failure.
        self._envs.append(self._new_copy())
        return self._envs[-1]

    def _first(self, count: int) -> list[Any]:
        while len(self._envs) < count:
            waits = self.may_be_down and self._has_been_made
            self._envs.append(patiently(self._new_copy) if waits else self._new_copy())
        return self._envs[:count]

    def _new_copy(self) -> Any:
        """Creates an instance and replays the logged calls. Workers and restarts use it too."""
        self.shorten_calls()
        self.calls.replay(env := self._without_calls())
        self._has_been_made = True
        return env

    @contextmanager
    def _spare(self) -> Iterator[Any]:
        env = self._without_calls()
        try:
            yield env
        finally:
            close_all([env])

    def _without_calls(self) -> Any:
        assert self._factory is not None
        if withheld := withheld_from(self.kwargs):
            raise TenonError(
                f"{self.name} needs {listed(withheld)}, which Tenon leaves out of files, as it "
                "does all secrets and large data. Give it again: --env-kwargs or, in Python, "
                "env_kwargs=."
            )
        others = self._envs + self._twins_envs
        try:
            with blaming(f"Making {self.name}"):
                made = self._factory(**self.kwargs)
        except TenonError as error:
            if not others:
                raise
            raise TenonError(f"{error}\n{_ONE_AT_A_TIME}") from error.__cause__
        if isinstance(self._found, registry.Registered):
            self._wrappers_of_the_id = len(influential_wrappers(made))
        env = wrapped(made, self.wrappers, f"{self.name} returned")
        if not isinstance(env, BatchedEnv) and any(
            core_of(env) is core_of(other) for other in others
        ):
            raise TenonError(
                f"{self.name} returned the same environment twice. Make a new one in each call, "
                "or pass that one environment instead of a function."
            )
        return env


def _for_an_fmu(fmu: FMU, copies: int, options: WorkerOptions) -> WorkerOptions:
    """Keeps the FMU out of this process if there are workers, and apart if it has to be alone."""
    if fmu.needs_a_process and (copies > 1 or options.workers != 0):
        options = options._replace(workers=copies)
    return options._replace(may_crash=bool(options.workers))


def _is_importable(maker: Any) -> bool:
    if isinstance(maker, registry.Registered):
        maker = maker.spec.entry_point
    if isinstance(maker, type) and "<locals>" not in maker.__qualname__:
        maker = maker.__module__
    return isinstance(maker, str) and not maker.startswith("__main__")


def _recipe(given: Any, found: Any) -> Any:
    """Returns the value from which another process creates the environment."""
    if isinstance(found, NamedFMU):
        return str(found.path)
    place, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    # A bare id is sent as its registry entry, since only the user's script may have registered it.
    return f"{code.anchored(place)}:{name}" if place not in ("", code.GIVEN) else found


def _new_shard(recipe: tuple[Any, ...], calls: CallLog, *arguments: Any) -> Shard[Any]:
    environment = Environment(*recipe)
    environment.calls = calls.copy()
    shard = environment._shard(*arguments)
    shard.call_log = environment.calls
    return shard
