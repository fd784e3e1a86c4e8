"""The interface to a batch of parallel environments, with one agent or several."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

from tenon.envs.failures import REMEDY, FailureBudget
from tenon.envs.info_keys import Absent, InfoWatch
from tenon.envs.workers.pool import WorkerPool
from tenon.envs.workers.shard import CopyError, R
from tenon.envs.workers.worker import WorkerLostError
from tenon.errors import TenonError, brief
from tenon.replay.trajectory import View
from tenon.seeding import replacement_seed
from tenon.settings.control import ACTION_CHANGE, UNREPORTED
from tenon.settings.players import Name
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import NotFiniteError, as_numbers
from tenon.spaces.masks import MASK_KEY, MaskOrigin

if TYPE_CHECKING:
    from tenon.envs.calls import Call, Outcome

LARGEST_REWARD = 1e15


class AgentSpec(NamedTuple):
    """The data and checks that an agent's player needs from the environment."""

    interface: Interface
    trained_with: MaskOrigin | None = None
    learns: bool = False
    """If true, the player also gets the critic's context and the `info` values it asks for."""
    takes_raw_values: bool = False
    """Whether the player gets observations and masks exactly as the environment gave them."""
    is_strict: bool = False
    """Whether to run the slow checks that training skips."""
    needs_goals: bool = False
    """Whether terminal observations are needed too, for their achieved goal."""
    reads_all_info: bool = False
    """If true, `extras` returns every number in `info` by key, not just the requested ones."""

    def allow_no_observation(self, terminated: Any) -> None:
        """Raises unless a step may return None as its observation.

        Nothing bootstraps from a terminal state, so the previous observation can replace it.
        """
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
        """Returns where action masks come from, judging by the agent's first observation."""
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
        """Returns the numbers in a step's `info`. A requested key that is absent counts as 0."""
        if self.reads_all_info:
            return numbers_in(info) if hasattr(info, "items") else {}
        return [
            read_reward(info[key], f"info[{key!r}]")
            if key in (info or ())
            else self._absent(key, info)
            for key in self.info_keys
        ]

    def _absent(self, key: str, info: Any) -> float:
        return UNREPORTED if key == ACTION_CHANGE and self.interface.signals else Absent.of(info)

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
    """The data for an agent that has to act now."""

    name: Name
    view: View
    """The policy's input, as a batch of one."""
    observation: Any
    mask: Any
    """The mask exactly as the environment gave it. The same holds for `observation`."""
    reward: float = 0.0
    """The reward that the agent's previous move earned."""
    is_first: bool = True
    extras: Any = ()


class EnvBatch(ABC):
    """A batch of parallel environments."""

    compiles = False
    """Whether the batch's steps can run inside a compiled program."""
    _title = "The vector environment"
    """The subject of an error message that is about no single environment."""
    budget: FailureBudget | None = None
    """The limit on tolerated failures. If it is None, any failure raises an error."""

    def __init__(self, size: int, specs: Mapping[Name, AgentSpec]) -> None:
        self.size = size
        self.specs = specs
        self.mask_origins = {name: spec.trained_with for name, spec in specs.items()}
        """The source of each agent's masks. An entry is updated at the agent's first move."""
        self.info_watch = InfoWatch({name: spec.info_keys for name, spec in specs.items()})
        self.resets = 0
        """How many times this batch has reset environment 0. Its failure restarts the count."""
        self._steps = 0
        self._mark: object = None

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Resets one environment per seed, or all of them. The first call must seed all."""

    @abstractmethod
    def seen(self, copy: int = 0) -> dict[Name, View]:
        """Returns the view of each agent that has to act in one environment."""

    @property
    def workers(self) -> int:
        return 0

    @property
    def failures(self) -> int:
        return self.budget.count if self.budget else 0

    def close(self) -> None:  # noqa: B027
        """Stops whatever the batch started. Environments that it was given stay open."""

    def set_aside(self) -> None:
        """Records a fingerprint of the environments before code outside Tenon runs."""
        self._mark = self._fingerprint()

    def was_disturbed(self) -> bool:
        """Returns whether other code has visibly used the environments since `set_aside`."""
        mark, self._mark = self._mark, None
        return mark is not None and mark != self._fingerprint()

    def _fingerprint(self) -> object:
        return None

    def _who(self, copy: int | None, resetting: bool = False) -> str:
        subject = self._title if copy is None else f"Environment {copy}"
        return f"{subject}, {'in its reset after' if resetting else 'at'} step {self._steps}"


class PooledBatch(EnvBatch, Generic[R]):
    """A batch whose environments may run in several processes and be recreated on failure."""

    _pool: WorkerPool[R]

    @property
    def workers(self) -> int:
        return self._pool.workers

    def close(self) -> None:
        self._pool.close()

    def invoke(self, call: "Call") -> list["Outcome"]:
        return self._pool.invoke(call)

    def _step_copies(self, actions: Mapping[int, Any]) -> tuple[R, Collection[int]]:
        """Steps the environments. Returns the reply and the indices of those that failed."""
        self._steps += 1
        if not self.budget:
            return self._call("step", actions)
        self.budget.earn(len(actions))
        reply, failed = self._call("step", actions)
        self.budget.note_good_steps(actions, failed)
        return reply, failed

    def _reset_copies(self, seeds: Mapping[int, int]) -> tuple[R, Collection[int]]:
        """Resets the given environments, retrying any that fail.

        Returns the reply and the indices of other environments whose episodes were lost because
        their worker died meanwhile.
        """
        tried, has_failed = dict(seeds), set[int]()
        while True:
            if self.budget:
                self.budget.wait()
            self.resets += 0 in tried
            reply, failed = self._call("reset", tried)
            if not failed:
                return reply, tried.keys() - seeds.keys()
            tried = {x: x for x in failed} | tried
            # After a second failure, the cause may be the episode that this seed selects.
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
    """Returns the state of each environment's generator, which nearly every reset changes."""
    generators = (getattr(env, "np_random", None) for env in envs)
    return [str(g.bit_generator.state) for g in generators if isinstance(g, np.random.Generator)]


def numbers_in(info: Any) -> dict[str, float]:
    """Returns the scalars in `info`, with booleans as 0 or 1. Other values are skipped."""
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
