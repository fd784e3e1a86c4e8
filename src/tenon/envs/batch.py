"""What copies of an environment look like to the rest of Tenon, with one agent or with several."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

from tenon.data.trajectory import View
from tenon.envs.failures import REMEDY, FailureBudget
from tenon.envs.info_keys import Absent, InfoWatch
from tenon.envs.workers.pool import WorkerPool
from tenon.envs.workers.shard import CopyError, R
from tenon.envs.workers.worker import WorkerLostError
from tenon.errors import TenonError, brief
from tenon.seeding import replacement_seed
from tenon.settings.players import Name
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import NotFiniteError, as_numbers
from tenon.spaces.masks import MASK_KEY, MaskOrigin

if TYPE_CHECKING:
    from tenon.envs.calls import Call, Outcome

LARGEST_REWARD = 1e15


class AgentSpec(NamedTuple):
    """What an agent's player needs of the environment."""

    interface: Interface
    trained_with: MaskOrigin | None = None
    learns: bool = False
    """If so, it is also shown the critic's context, and the numbers in `info` that it asks for."""
    takes_raw_values: bool = False
    """Whether its player is to get observations and masks just as the environment gave them."""
    is_strict: bool = False
    """Whether to take the time for checks that training leaves out."""
    needs_goals: bool = False
    """Whether even a terminal observation is read, for the goal that it has achieved."""
    reads_all_info: bool = False
    """If so, its `extras` are every number in `info`, by key, and not those that it asks for."""

    def allow_no_observation(self, terminated: Any) -> None:
        """Nothing bootstraps from a terminal state, so the observation before it can stand in."""
        if not terminated:
            raise TenonError(
                "The observation is None at a truncation. The value of that state is still needed, "
                "so return it. None is only for a step that terminates."
            )
        if self.needs_goals:
            raise TenonError(
                "An episode's last observation is None, but hindsight needs the goal that it has "
                "achieved. Return it."
            )

    def mask_origin(self, info: Any, has_method: bool) -> MaskOrigin | None:
        """Where masks come from, going by the agent's first observation."""
        if self.interface.mask_in_observation:
            return MaskOrigin.OBSERVATION
        if MASK_KEY in info:
            return MaskOrigin.INFO
        if has_method:
            return MaskOrigin.METHOD
        if self.trained_with is not None:
            raise TenonError(
                f"The agent was trained with masks from {self.trained_with.value}, and this "
                "environment gives none. Pass one that does."
            )
        return None

    @property
    def info_keys(self) -> tuple[str, ...]:
        return self.interface.info_keys if self.learns else ()

    @property
    def has_extras(self) -> bool:
        return self.reads_all_info or bool(self.info_keys)

    def extras(self, info: Any) -> Any:
        """Returns the numbers in a step's `info`. One that is asked for and absent counts as 0."""
        if self.reads_all_info:
            return numbers_in(info) if hasattr(info, "items") else {}
        return [
            read_reward(info[key], f"info[{key!r}]") if key in (info or ()) else Absent.of(info)
            for key in self.info_keys
        ]

    def require_masks_to_agree(self, observation: Any, info: Any, from_method: Any) -> None:
        given = {
            MaskOrigin.OBSERVATION: observation[MASK_KEY]
            if self.interface.mask_in_observation
            else None,
            MaskOrigin.INFO: (info or {}).get(MASK_KEY),
            MaskOrigin.METHOD: from_method,
        }
        masks = {key: self.interface.masks.read(x) for key, x in given.items() if x is not None}
        for (first, ours), (second, theirs) in pairwise(masks.items()):
            if (ours != theirs).any():
                raise TenonError(
                    f"The masks disagree: {first.value} is {brief(given[first])}, and "
                    f"{second.value} is {brief(given[second])}. Compute both in one place, or "
                    "give only one."
                )


class Turn(NamedTuple):
    """An agent is to move."""

    name: Name
    view: View
    """A batch of one."""
    observation: Any
    mask: Any
    """Like `observation`, as the environment gave it."""
    reward: float = 0.0
    """What the agent's last move has earned."""
    is_first: bool = True
    extras: Any = ()


class EnvBatch(ABC):
    compiles = False
    """Whether its steps can be part of a compiled program."""
    _title = "The vector environment"
    """For a fault that is no one copy's."""
    budget: FailureBudget | None = None
    """Without one, a failure is an error."""

    def __init__(self, size: int, specs: Mapping[Name, AgentSpec]) -> None:
        self.size = size
        self.specs = specs
        self.mask_origins = {name: spec.trained_with for name, spec in specs.items()}
        """An agent's entry is brought up to date when it first has to move."""
        self.info_watch = InfoWatch({name: spec.info_keys for name, spec in specs.items()})
        self.resets = 0
        """How many the first copy has had here, since it was made or last failed."""
        self._steps = 0
        self._mark: object = None

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Begins an episode in a copy for each seed, or in all. The first call must seed all."""

    @abstractmethod
    def seen(self, copy: int = 0) -> dict[Name, View]:
        """What a copy shows each agent that is to move."""

    @property
    def workers(self) -> int:
        return 0

    @property
    def failures(self) -> int:
        return self.budget.count if self.budget else 0

    def close(self) -> None:  # noqa: B027
        """Ends what the batch has started. Environments that it was given stay open."""

    def set_aside(self) -> None:
        """Notes how the environments stand, before code outside Tenon gets to run."""
        self._mark = self._fingerprint()

    def was_disturbed(self) -> bool:
        """Whether something else has used the environments since `set_aside`, as far as shows."""
        mark, self._mark = self._mark, None
        return mark is not None and mark != self._fingerprint()

    def _fingerprint(self) -> object:
        return None

    def _who(self, copy: int | None, resetting: bool = False) -> str:
        subject = self._title if copy is None else f"Environment {copy}"
        return f"{subject}, {'in its reset after' if resetting else 'at'} step {self._steps}"


class PooledBatch(EnvBatch, Generic[R]):
    """One whose copies may be in several processes, and may be made again if they fail."""

    _pool: WorkerPool[R]

    @property
    def workers(self) -> int:
        return self._pool.workers

    def close(self) -> None:
        self._pool.close()

    def invoke(self, call: "Call") -> list["Outcome"]:
        return self._pool.invoke(call)

    def _step_copies(self, actions: Mapping[int, Any]) -> tuple[R, Collection[int]]:
        """Also gives the copies that have failed."""
        self._steps += 1
        if not self.budget:
            return self._call("step", actions)
        self.budget.earn(len(actions))
        reply, failed = self._call("step", actions)
        self.budget.note_good_steps(actions, failed)
        return reply, failed

    def _reset_copies(self, seeds: Mapping[int, int]) -> tuple[R, Collection[int]]:
        """Also gives the other copies, whose episodes were lost with a worker on the way."""
        tried, has_failed = dict(seeds), set[int]()
        while True:
            if self.budget:
                self.budget.wait()
            self.resets += 0 in tried
            reply, failed = self._call("reset", tried)
            if not failed:
                return reply, tried.keys() - seeds.keys()
            tried = {x: x for x in failed} | tried
            # After a second failure, the fault may lie in the episode that the seed chooses.
            tried |= {x: replacement_seed(tried[x]) for x in has_failed.intersection(failed)}
            has_failed.update(failed)

    def _call(self, method: str, arguments: Mapping[int, Any]) -> tuple[Any, Collection[int]]:
        try:
            reply, failures = self._pool.call(method, arguments)
        except CopyError as fault:
            who = self._who(fault.copy, resetting=method == "reset")
            remedy = f"\n{REMEDY}" * (fault.is_failure and self._steps > 0)
            raise TenonError(who + fault.text + remedy) from fault.__cause__
        except WorkerLostError as loss:
            raise TenonError(f"{loss} {REMEDY}") from None
        for copies, text in failures:
            assert self.budget
            self.resets *= 0 not in copies
            self.budget.spend(self._who(copies[0], resetting=method == "reset") + text, copies)
        return reply, {copy for each in failures for copy in each.copies} if failures else ()

    def _fingerprint(self) -> object:
        return generator_states(self._pool.exposed_envs)


def generator_states(envs: Iterable[Any]) -> list[str]:
    """A fingerprint of environments, since nearly every reset draws from their generator."""
    generators = (getattr(env, "np_random", None) for env in envs)
    return [str(g.bit_generator.state) for g in generators if isinstance(g, np.random.Generator)]


def numbers_in(info: Any) -> dict[str, float]:
    """Text, tables and longer arrays are left out. A flag counts as 0 or 1."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, float | int):
            numbers[str(key)] = float(value)
        elif getattr(value, "shape", None) in ((), (1,)) and key != MASK_KEY:
            with suppress(TypeError, ValueError):
                numbers[str(key)] = float(value.item() + 0)
    return numbers


def read_reward(reward: Any, name: str = "The reward") -> float:
    if not isinstance(reward, float | int):
        array = as_numbers(reward)
        if array is None or array.size != 1:
            raise TenonError(f"{name} is {brief(reward)}. Return one number.")
        reward = array.item()
    # The limit keeps the square of a return within float32.
    if not abs(reward) < LARGEST_REWARD:
        raise NotFiniteError(0, f"{name} is {reward}. Return a finite number of a size below 1e15.")
    return float(reward)
