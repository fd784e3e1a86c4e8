"""The user's environment, in whichever form it was given, and the copies that are made of it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tenon.envs import code, registry
from tenon.envs.batch import Role, Stage
from tenon.envs.faults import blaming
from tenon.envs.games import declarations
from tenon.envs.games.batch import Game
from tenon.envs.games.shard import Tables
from tenon.envs.gymnasium_envs import Copies, Singles
from tenon.envs.jax_envs.protocol import is_pure
from tenon.envs.kinds import checked, core_of, is_environment, name_of, spaces_of
from tenon.envs.single_agent import Batched
from tenon.envs.vector import Vector
from tenon.envs.workers.pool import ALONE, Crew, Staffing, Supply
from tenon.envs.workers.shard import Share, close_all
from tenon.errors import TenonError, brief
from tenon.settings.players import Name, listed
from tenon.spaces.context import Context
from tenon.spaces.interface import Spaces
from tenon.storage.packing import can_be_packed

DEFAULT_COPIES = 8


class Environment:
    """Nothing is made until it is needed, and only what was made here is closed."""

    def __init__(self, given: Any, kwargs: Mapping[str, Any] | None = None) -> None:
        found = registry.find(given)
        if not isinstance(kwargs, Mapping | None):
            raise TenonError(
                f"env_kwargs takes a mapping, such as {{'g': 9}}, not {brief(kwargs)}."
            )
        self.kwargs = dict(kwargs or {})
        self.name = given if isinstance(given, str) else name_of(found)
        """For messages and the run's settings. Tenon never makes an environment from it."""
        self.registered_id: str | None = None
        """An id that makes this very environment again."""
        self._found = found
        self._recipe = _recipe(given, found)
        self._factory: Callable[..., Any] | None = None
        self._envs: list[Any] = []

        if isinstance(found, registry.Registered):
            self._factory = found.make
            self.registered_id = found.id if found.is_listed else None
        elif callable(found) and not is_environment(found):
            self._factory = found
        else:
            self._envs.append(checked(found, "env is"))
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

    @property
    def arguments(self) -> dict[str, Any]:
        """The user's, and any that Tenon chose."""
        chosen = env.arguments if isinstance(env := self.first(), Batched) else {}
        return {**self.kwargs, **chosen}

    @property
    def stacks_frames(self) -> bool:
        return isinstance(env := self.first(), Batched) and env.stacks_frames

    @property
    def compiles(self) -> bool:
        return isinstance(env := self.first(), Batched) and env.compiles

    def default_to(self, saved: dict[str, Any]) -> None:
        """Takes a checkpoint's arguments where the user gave none."""
        if isinstance(self._found, registry.Registered):
            saved = self._found.as_saved(saved)
        self.kwargs = saved | self.kwargs

    def twin(self) -> "Environment":
        """The same environment, with copies of its own."""
        twin = Environment(partial(self._make, self._envs))
        twin.name = self.name
        return twin

    def shares_a_copy_with(self, other: "Environment") -> bool:
        return any(
            core_of(ours) is core_of(theirs) for ours in self._envs for theirs in other._envs
        )

    def first(self) -> Any:
        return self._first(1)[0]

    def spaces(self) -> dict[Name, Spaces]:
        """By agent."""
        return spaces_of(self.first())

    def context(self) -> Context:
        """What a centralized critic can be shown."""
        if not declarations.is_game(env := self.first()):
            raise TenonError(
                f"centralized_critic is for games, and {self.name} has one agent. Leave it out."
            )
        return declarations.context_of(env, self.spaces())

    def require_fit(self, roles: Mapping[Name, Role]) -> None:
        for env in self._first(max(len(self._envs), 1)):
            spaces = spaces_of(env)
            if spaces.keys() != roles.keys():
                ours, theirs = ("one agent" if None in x else listed(x) for x in (roles, spaces))
                raise TenonError(
                    f"The agent was made for {ours}, but {self.name} has {theirs}. Pass an "
                    "environment with the same agents."
                )
            for name, role in roles.items():
                role.interface.require_same(spaces[name], "" if name is None else f"{name}'s ")

    def time_limit(self) -> int | None:
        # TimeLimit's own attribute comes first, since a spec may be absent or out of date.
        env, name = self.first(), "_max_episode_steps"
        if isinstance(env, Batched):
            return env.max_episode_steps
        core = core_of(env)
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            return core.get_attr(name)[0] if all(core.call("has_wrapper_attr", name)) else None
        if isinstance(env, Env) and env.has_wrapper_attr(name):
            return env.get_wrapper_attr(name)
        return getattr(getattr(env, "spec", None), "max_episode_steps", None)

    def fixed_size(self) -> int | None:
        """The number of copies, where it isn't Tenon's to choose."""
        if isinstance(env := self.first(), VectorEnv):
            return env.num_envs
        return None if self.can_be_copied else 1

    def open(self, roles: Mapping[Name, Role], copies: int, staffing: Staffing = ALONE) -> Stage:
        """A stage of `copies` copies, or of as many as there are if their number is fixed."""
        self.require_fit(roles)
        first, copies = self.first(), self.fixed_size() or copies
        if isinstance(first, Batched | VectorEnv) or not self.can_be_copied:
            if staffing.is_asked_for:
                raise TenonError(
                    f"workers, ray and step_timeout can't apply to {self.name}. They need a Python "
                    "environment that steps one copy, given as an id, class or function."
                )
            staffing = ALONE
        if isinstance(first, Batched):
            return first.open(roles[None], copies)
        if isinstance(first, VectorEnv):
            return Vector(first, roles[None])
        if staffing.workers is None and not (staffing.is_asked_for or self._stands_alone):
            staffing = ALONE
        room = sum(role.interface.bytes_per_view for role in roles.values())
        kind: Any = Tables if declarations.is_game(first) else Singles
        existing = partial(self._share, kind, roles)
        new = partial(_new_share, self._recipe, self.kwargs, kind, roles)
        crew = Crew(Supply(kind, existing, new, self.close, 2 * room), copies, staffing)
        return Game(crew, copies, roles) if kind is Tables else Copies(crew, copies, roles[None])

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
        maker = self._recipe
        if isinstance(maker, registry.Registered):
            maker = maker.spec.entry_point
        if isinstance(maker, type) and "<locals>" not in maker.__qualname__:
            maker = maker.__module__
        is_importable = isinstance(maker, str) and not maker.startswith("__main__")
        return is_importable and can_be_packed(self.kwargs)

    def _share(self, kind: Any, roles: Mapping[Name, Role], copies: range) -> Share[Any]:
        envs = self._first(len(copies))
        self.require_fit(roles)
        return kind(envs, copies, roles)

    def _first(self, count: int) -> list[Any]:
        while len(self._envs) < count:
            self._envs.append(self._make(self._envs))
        return self._envs[:count]

    def _make(self, others: list[Any]) -> Any:
        assert self._factory is not None
        with blaming(f"Making {self.name}"):
            env = checked(self._factory(**self.kwargs), f"{self.name} returned")
        if not isinstance(env, Batched) and any(core_of(env) is core_of(other) for other in others):
            raise TenonError(
                f"{self.name} returned the same environment twice. Make a new one in each call, "
                "or pass that one environment instead of a function."
            )
        return env


def _recipe(given: Any, found: Any) -> Any:
    """What another process makes the environment from."""
    place, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    # Not a bare id, which only the user's script may have registered.
    return f"{code.anchored(place)}:{name}" if place else found


def _new_share(
    recipe: Any, kwargs: dict[str, Any], kind: Any, roles: Mapping[Name, Role], copies: range
) -> Share[Any]:
    return Environment(recipe, kwargs)._share(kind, roles, copies)
