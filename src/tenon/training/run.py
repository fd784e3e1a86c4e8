"""`Run`, which holds all of an agent's state that a checkpoint stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tenon import checkpoint
from tenon.acting.user_steps import UserSteps
from tenon.envs.environment import Environment
from tenon.envs.layers import require_no_running_statistics
from tenon.errors import TenonError
from tenon.multi_agent.collector import MultiAgentCollector
from tenon.rollout.collector import Collector
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.runtime.programs import make_room_for_programs
from tenon.seats.arranging import Saved, arrange
from tenon.seats.parts import Parts
from tenon.seats.seating import Seating
from tenon.seeding import Stream, first_episode_seed
from tenon.settings import Settings
from tenon.settings.budget import Budget
from tenon.settings.control import Control
from tenon.settings.evaluating import EvaluationSchedule
from tenon.settings.players import Name
from tenon.settings.values import NUM_ENVS, SEED
from tenon.spaces.goals import NoGoalsError
from tenon.training.env_record import EnvRecord
from tenon.training.sharing import without_folders
from tenon.training.trainer import Trainer


class Pace(NamedTuple):
    """The steps and time spent training in this process."""

    steps: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    """The seconds spent stepping environments."""

    def after(self, steps: int = 0, seconds: float = 0.0, waited: float = 0.0) -> "Pace":
        return Pace(self.steps + steps, self.seconds + seconds, self.waited + waited)


@dataclass
class Run:
    seed: int
    num_envs: int
    env_record: EnvRecord
    seating: Seating
    started_from: str | None
    is_whole: bool = True
    """False if the run was loaded from a file that holds only policies."""
    selected_on: int = 0
    """The number of episodes that selected this policy as the best, or 0 if it has trained since.
    """
    stage: int = 0
    """How many times `set_env` has changed the task."""
    device: Any = None
    """Where updates run, once that is known."""
    workers: int = 0
    """The number of workers in the last iteration."""
    pace: Pace = field(default_factory=Pace)
    evaluation: EvaluationSchedule | None = None
    """The evaluation schedule of the current `learn` call."""
    evaluated: dict[str, float] | None = None
    """The step and the results of the last evaluation in training, for `tenon export`."""
    user_steps: UserSteps | None = None
    """The steps from the user's own loop. None until the first `explore`."""
    positions: dict[Name, np.ndarray] = field(default_factory=dict)
    """Where each agent's actuators are, by the user's latest call. Its next action starts there."""
    rng_in_use: np.random.Generator | None = None
    """The generator for the rollout that the user's loop is filling."""

    def __post_init__(self) -> None:
        make_room_for_programs()
        self.trainer = Trainer(self.seating.learning, self.seed)
        first_seed = first_episode_seed(self.seed, Stream.TRAINING_EPISODES)
        specs = [seat.rollout_spec for seat in self.seating.learning if self.trainer.online]
        self.collector: Collector[Any] = (
            MultiAgentCollector(first_seed, specs, self.seating.names)
            if self.seating.is_game
            else SingleAgentCollector(first_seed, specs)
        )

    @property
    def waiting(self) -> int:
        """The number of steps in a rollout that is not yet full."""
        return max(self.collector.waiting, self.user_steps.waiting if self.user_steps else 0)

    @property
    def evaluation_seed(self) -> int:
        """The default evaluation seed. A best policy avoids the lucky episodes that selected it."""
        return self.seed ^ 1 if self.selected_on else self.seed

    def begin_a_new_task(self, env_record: EnvRecord) -> None:
        self.trainer.catch_up(self.device)
        self.env_record, self.stage, self.user_steps = env_record, self.stage + 1, None
        self.evaluated = None
        self.positions.clear()
        self.collector.forget()
        self.trainer.begin_a_new_task()

    def user_rng(self) -> np.random.Generator:
        self.rng_in_use = self.rng_in_use or self.trainer.rng()
        return self.rng_in_use

    @classmethod
    def new(
        cls,
        environment: Environment,
        asked: Any,
        seed: int,
        copies: int | None,
        start_from: Saved | None,
        budget: Budget | None = None,
        control: Control = Control(),  # noqa: B008
    ) -> Self:
        fixed = environment.fixed_size()
        if copies not in (None, 1) and not environment.has_a_simulator:
            raise TenonError("num_envs can't apply without a simulator. Leave it out.")
        if copies is not None and fixed not in (None, copies):
            raise TenonError(
                f"num_envs={copies} can't apply: env is already made, with {fixed}. To have it "
                "copied, pass an id, class or function that makes a single environment."
            )
        # A policy function may keep state, which steps from several environments would mix up.
        is_a_lone_rule = callable(asked) and None in environment.spaces()
        usual = (asked if isinstance(asked, Settings) else Settings).default_copies
        copies = fixed or copies or (1 if is_a_lone_rule else usual)
        require_no_running_statistics(environment.first())
        try:
            seating = arrange(asked, environment, copies, seed, start_from, budget, control)
        except NoGoalsError as error:
            if not (names := environment.expected_wrappers):
                raise
            raise TenonError(
                f"{error} The wrapper {' or '.join(names)} may have hidden it."
            ) from None
        origin = start_from and start_from.origin
        run = cls(seed, copies, EnvRecord.of(environment), seating, origin)
        if run.trainer.overlaps and not environment.has_a_simulator:
            raise TenonError("overlap can't apply without a simulator to step. Leave it out.")
        return run

    @classmethod
    def read(cls, path: Path, changes: Mapping[Any, Any], parts: Mapping[Any, Any]) -> Self:
        snapshot = checkpoint.read(path)
        with checkpoint.blaming_damage(path):
            seed, copies = SEED.parse(snapshot["seed"]), NUM_ENVS.parse(snapshot["num_envs"])
            seating = Seating.restore(snapshot, changes, Parts(parts))
            env_record, is_whole = (
                EnvRecord.restore(snapshot["environment"], path),
                "collector" in snapshot,
            )
            run = cls(seed, copies, env_record, seating, snapshot["started_from"], is_whole)
            run.trainer.restore(snapshot)
            run.stage = int(snapshot["stage"])
            run.selected_on, run.evaluated = snapshot["selected_on"], snapshot["evaluated"]
            if is_whole:
                run.collector.restore(snapshot["collector"])
                run.positions |= snapshot["positions"]
            if saved := snapshot.get("user_steps"):
                run.user_steps = UserSteps(seating, copies, run.collector.keys_seen, run.positions)
                run.user_steps.restore(saved)
                run.user_rng().bit_generator.state = saved["rng"]
        return run

    def snapshot(self, policy_only: bool = False) -> dict[str, Any]:
        policy_only = policy_only or not self.is_whole
        of_training: dict[str, Any] = {}
        if not policy_only:
            of_training = {
                "collector": self.collector.snapshot(),
                "positions": [*self.positions.items()],
            }
            of_training |= self.trainer.snapshot_of_the_held()
        if of_training and self.user_steps:
            rng = (self.rng_in_use or self.trainer.rng()).bit_generator.state
            of_training["user_steps"] = self.user_steps.snapshot() | {"rng": rng}
        snapshot = {
            "tenon": version("tenon-rl"),
            "seed": self.seed,
            "num_envs": self.num_envs,
            "environment": self.env_record.snapshot(policy_only),
            "started_from": self.started_from,
            "stage": self.stage,
            "selected_on": self.selected_on,
            "evaluated": self.evaluated,
            "folder": None,
            **self.seating.snapshot(policy_only),
            **self.trainer.snapshot(),
            **of_training,
        }
        return without_folders(snapshot) if policy_only else snapshot
