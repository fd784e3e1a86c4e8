"""The one stateful object that users hold."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from tenon.collection.environment import Environment
from tenon.collection.source import Source
from tenon.errors import TenonError, brief, warn
from tenon.policy.policy import CompiledPolicy
from tenon.runs import checkpoint, layout, loop
from tenon.runs.acting import Acting
from tenon.runs.evaluation import Evaluation, evaluate
from tenon.runs.folder import RunFolder
from tenon.runs.progress import Progress
from tenon.runs.provenance import Provenance
from tenon.runs.run import Run
from tenon.settings import ALGORITHMS, Algorithm
from tenon.settings.values import NUM_ENVS, PATH, SEED, count

__all__ = ["Agent", "Evaluation", "load"]

PathLike = str | os.PathLike[str]


class Agent:
    """An algorithm at work in an environment.

    Args:
        env: A registered id, `file.py:Name`, a class or function that makes an environment, one
            environment, or a vector environment.
        algorithm: The settings, such as `PPO()`.
        seed: The source of all the run's randomness.
        env_kwargs: Arguments to make the environment with.
        num_envs: How many copies to train on; 8 if the environment can be copied.
        run_dir: A folder for settings, metrics and checkpoints. Without one, nothing is written.
        progress: Whether to show the run. By default it is shown on a terminal.
    """

    def __init__(
        self,
        env: Any,
        algorithm: Algorithm,
        *,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
        num_envs: int | None = None,
        run_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> None:
        if type(algorithm) not in ALGORITHMS.values():
            raise TenonError(
                f"algorithm must be settings such as tenon.PPO(), not {brief(algorithm)}."
            )
        seed = SEED.read("seed", seed)
        copies = None if num_envs is None else NUM_ENVS.read("num_envs", num_envs)
        environment = Environment(env, env_kwargs)
        try:
            run = Run.new(environment, algorithm, seed, copies)
            self._assemble(run, environment, run_dir, progress)
            # Faults in the environment show now, and so does whether it has masks.
            self._training_source()
        except BaseException:
            environment.close()
            raise

    def _assemble(
        self,
        run: Run,
        environment: Environment | None,
        run_dir: PathLike | None,
        progress: bool | None,
        loaded_from: Path | None = None,
    ) -> None:
        self._run = run
        self._acting = Acting(run)
        self._environment = environment
        self._twin: Environment | None = None
        self._source: Source | None = None
        self._has_borrowed = False
        self._observers: list[loop.Observer] = []
        if run_dir is not None:
            self._observers.append(RunFolder(run_dir, run, loaded_from))
        if progress or (progress is None and sys.stdout is not None and sys.stdout.isatty()):
            self._observers.append(Progress(run))

    @property
    def algorithm(self) -> Algorithm:
        """The settings, with every "auto" decided."""
        return self._run.training.settings

    @property
    def steps(self) -> int:
        """The environment steps learnt from so far, over all copies."""
        return self._run.training.steps

    def learn(self, steps: float, *, callback: loop.Callback | None = None) -> Self:
        """Trains for at least `steps` more steps, ending on a whole iteration.

        `callback` gets each iteration's metrics. It may evaluate and save, and it stops the run by
        returning False.
        """
        if steps := count(0).read("steps", steps):
            source = self._training_source()
            if not self._run.is_whole:
                warn("Only a policy was loaded, so the critic and the optimizer start afresh.")
                self._run.is_whole = True
            loop.learn(self._run.training, source, steps, self._observers, callback)
        return self

    def act(self, observation: Any, *, mask: Any = None, deterministic: bool = True) -> Any:
        """The action for one raw observation, as a member of the action space."""
        return self._acting.one(observation, mask, deterministic)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's protocol: `(action, state)` for one observation or a batch."""
        size = self._run.interface.observations.batch_size(observation)
        if size is None:
            return self._acting.one(observation, action_masks, deterministic), state
        return self._acting.batch(observation, size, action_masks, deterministic), state

    def evaluate(
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        deterministic: bool = True,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Evaluation:
        """Plays whole episodes, and leaves training untouched.

        Args:
            env: Where to play. By default, in new copies of the agent's own environment.
            seed: Chooses the episodes. By default they are the same ones at every call.
            max_steps: Where to cut an episode. By default after 10,000 steps, with a warning,
                unless the environment's spec has a longer time limit.
        """
        run = self._run
        episodes = count().read("episodes", episodes)
        seed = run.seed if seed is None else SEED.read("seed", seed)
        limit = None if max_steps is None else count().read("max_steps", max_steps)
        with self._evaluation_environment(env) as environment:
            source = environment.open(run.interface, min(episodes, run.num_envs), run.mask_origin)
            policy = CompiledPolicy(run.training.learner.policy)
            limits = limit, environment.time_limit()
            return evaluate(policy, source, episodes, seed, deterministic, *limits)

    def save(self, path: PathLike, *, policy_only: bool = False) -> None:
        """Writes one file, atomically. A policy alone can act, but not resume exactly."""
        checkpoint.write(PATH.read("path", path), self._run.snapshot(policy_only))

    def close(self) -> None:
        """Closes the environments that Tenon made. They are made again if they are needed."""
        if self._environment is not None and self._environment.can_be_copied:
            self._run.training.collector.leave()
            self._source = None
            self._environment.close()
        if self._twin is not None:
            self._twin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        name = type(self.algorithm).__name__
        return f"<tenon.Agent: {name} on {self._run.provenance.name}, {self.steps:,} steps>"

    def _own_environment(self) -> Environment:
        if self._environment is None:
            self._environment = self._run.provenance.remake()
        return self._environment

    def _training_source(self) -> Source:
        if self._source is None:
            run, environment = self._run, self._own_environment()
            source = environment.open(run.interface, run.num_envs, run.mask_origin)
            run.training.enter(source)
            run.provenance = Provenance.of(environment)
            run.mask_origin, self._source = source.mask_origin, source
        return self._source

    @contextmanager
    def _evaluation_environment(self, given: Any) -> Iterator[Environment]:
        if given is None and self._own_environment().can_be_copied:
            self._twin = self._twin or self._own_environment().twin()
            yield self._twin
            return
        other = self._own_environment() if given is None else self._run.provenance.complete(given)
        with closing(other):
            if self._source and other.shares_a_copy_with(self._own_environment()):
                self._lend_training_environment()
            yield other

    def _lend_training_environment(self) -> None:
        self._run.training.collector.abandon()
        if self.steps and not self._has_borrowed:
            self._has_borrowed = True
            warn(
                "Evaluating in the training environment, which can't be copied, so its open "
                "episode is truncated. To avoid that, pass evaluate an env of its own."
            )


def load(
    path: PathLike,
    *,
    env: Any = None,
    settings: Mapping[str, Any] | None = None,
    run_dir: PathLike | None = None,
    progress: bool | None = None,
) -> Agent:
    """Reads an agent from a checkpoint, or from a run's folder.

    Args:
        env: Needed only to learn or evaluate, and only if the environment had no registered id.
        settings: New values, by name, for any settings that don't shape the saved state.
        run_dir: A new folder, or the one whose latest checkpoint this is.
    """
    if not isinstance(settings, Mapping | None):
        raise TenonError(
            f"settings takes a mapping, such as {{'gamma': 0.9}}, not {brief(settings)}."
        )
    file = layout.checkpoint_at(PATH.read("path", path))
    run = Run.read(file, dict(settings or {}))
    environment = None if env is None else run.provenance.complete(env)
    agent = Agent.__new__(Agent)
    agent._assemble(run, environment, run_dir, progress, loaded_from=file)
    if environment is not None:
        run.interface.require_same(*environment.spaces())
    return agent
