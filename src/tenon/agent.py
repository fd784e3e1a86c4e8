"""`Agent`, the one stateful object that users hold, and `load`, which reads a saved one."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from tenon import checkpoint
from tenon.acting.predictor import Predictor
from tenon.datasets.demonstrations.demonstrations import Demonstrations
from tenon.envs.calls import Call
from tenon.envs.environment import Environment
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.envs.wrapping import wrappers_of
from tenon.errors import TenonError, brief, one_line, warn
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.recording import demonstrations_of
from tenon.evaluation.scores import Evaluation, EvaluationSetup, evaluate
from tenon.evaluation.task import EvaluationTask
from tenon.learners.additions import Metrics
from tenon.seats.arranging import with_opponents
from tenon.seats.seat import mixed_strategy_of
from tenon.settings import SelfPlay, Settings
from tenon.settings.budget import Budget
from tenon.settings.control import Control
from tenon.settings.evaluating import (
    DEFAULT_EPISODES,
    EPISODES_OF_A_MIXED_STRATEGY,
    EvaluationSchedule,
)
from tenon.settings.players import Name
from tenon.settings.values import NUM_ENVS, PATH, SEED, TEXT, WORKERS, count
from tenon.spaces.declared import Spaces
from tenon.training import layout, loop
from tenon.training.environments import Environments
from tenon.training.evaluating import evaluating
from tenon.training.failure_log import logging_failures
from tenon.training.folder import RunFolder
from tenon.training.hooks import Callback, Hook, calling, warn_of_idle_seats
from tenon.training.progress import Progress, say_what_was_carried
from tenon.training.run import Run
from tenon.training.saved_agents import saved_agent, with_saved_agents
from tenon.training.scoring import evaluation_metrics, own_seats
from tenon.training.stalls import watch_for_a_stall
from tenon.training.user_loop import UserLoop
from tenon.training.waiting import suggest_the_recipe

__all__ = ["Agent", "Demonstrations", "Evaluation", "Spaces", "load"]

Amounts = float | Sequence[float] | Mapping[str, Any]
PathLike = str | os.PathLike[str]


class Agent:
    """Trains and runs a policy in an environment.

    Pass an algorithm to learn a policy, or a function to use as a fixed policy.

    Args:
        env: A registered id, `file.py:Name`, a class or function that makes an environment, a
            single environment, or a vector environment. It may follow the API of Gymnasium,
            PettingZoo, Gym, dm_env, TF-Agents or Stable-Baselines3. If there is no simulator, pass
            `Spaces`.
        algorithm: An algorithm, such as `PPO()`. In a multi-agent environment (a "game"), agents
            with equal spaces share a policy. A game also accepts a mapping from agent names or glob
            patterns to players: algorithms, `SelfPlay`, `RandomPlayer`, functions, and other agents
            or their files. Passing only a function or `RandomPlayer` makes a baseline that you can
            evaluate and record.
        seed: The seed for all of the run's randomness.
        env_kwargs: Keyword arguments for making the environment.
        wrappers: Classes or functions that take an environment and return one, or their names as
            `module:Name`. They are applied to each parallel environment, in order.
        num_envs: The number of parallel environments to train on. The default is 8 if Tenon can
            make more instances of `env`. With 1, a second instance is never open at the same time,
            even for evaluation.
        workers: The number of extra processes that step environments. By default Tenon starts one
            per spare core if the first steps are slow, and otherwise none. Results don't depend on
            this number.
        ray: The address of a Ray cluster to run the workers on.
        start_from: An agent or checkpoint whose policy initializes this one. Its algorithm and its
            spaces may differ. It may also be a Stable-Baselines3 model that you have loaded.
        budget: A `Budget`, which limits a weighted sum of each action's elements.
        max_change: The most that a continuous action may differ from the one before, in its own
            units. It is one number, or one for each continuous element, in order or by name.
        baseline: A rule, such as the present controller. The action is then the rule's, plus a
            learnt correction that begins at zero.
        authority: The largest correction to the baseline's action, given like `max_change`.
        setpoints: Maps readings to the readings that they should track, by key or column. The
            policy then gets the errors and recent trends, and rests only where the errors are zero.
        run_dir: A folder for settings, metrics and checkpoints. Without one, nothing is written.
        progress: Whether to show training progress. By default it is shown on a terminal.
    """

    def __init__(
        self,
        env: Any,
        algorithm: Settings | SelfPlay | Mapping[Any, Any],
        *,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        num_envs: int | None = None,
        workers: int | None = None,
        ray: str | None = None,
        start_from: Any = None,
        budget: Budget | None = None,
        max_change: Amounts | None = None,
        baseline: Callable[..., Any] | None = None,
        authority: Amounts | None = None,
        setpoints: Mapping[Any, Any] | None = None,
        run_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise TenonError(f"budget takes tenon.Budget(weights, capacity), not {brief(budget)}.")
        asked = with_saved_agents(algorithm) if isinstance(algorithm, Mapping) else algorithm
        seed, given = SEED.read("seed", seed), (max_change, authority, setpoints, baseline)
        control = Control(*cast(Any, given))
        copies = None if num_envs is None else NUM_ENVS.read("num_envs", num_envs)
        source = None if start_from is None else saved_agent("start_from", start_from)
        worker_options = _worker_options(workers, ray)
        environment = (
            env if isinstance(env, Environment) else Environment(env, env_kwargs, wrappers)
        )
        try:
            run = Run.new(environment, asked, seed, copies, source, budget, control)
            self._assemble(
                run, environment, environment.wrappers, worker_options, run_dir, progress
            )
            # Open them now, to reveal errors early and to learn whether there are action masks.
            self._environments.for_training()
        except BaseException:
            environment.close()
            raise
        if progress is not False:
            say_what_was_carried(run.seating)

    @classmethod
    def _of_a_rule(cls, environment: Environment, rule: Any) -> Self:
        """Returns an agent with a fixed policy, to play in an `EvaluationTask`.

        The agent opens no environments of its own.
        """
        agent, run = (
            cls.__new__(cls),
            Run.new(environment, rule, 0, environment.fixed_size() or 1, None),
        )
        agent._assemble(run, None, (), NO_WORKERS, None, progress=False)
        return agent

    def _assemble(
        self,
        run: Run,
        environment: Environment | None,
        wrappers: Sequence[Any],
        worker_options: WorkerOptions,
        run_dir: PathLike | None,
        progress: bool | None,
        loaded_from: Path | None = None,
    ) -> None:
        self._run = run
        self._predictor = Predictor(run.seating, run.seed, run.positions)
        self._environments = Environments(run, environment, wrappers, worker_options)
        self._user_loop: UserLoop | None = None
        self._unmentioned_wrappers: Sequence[str] = ()
        watches = partial(warn_of_idle_seats, run.trainer), partial(watch_for_a_stall, run)
        self._hooks: list[Hook] = [calling(watch) for watch in watches]
        self._hooks.append(lambda _: nullcontext(partial(suggest_the_recipe, run)))
        if run_dir is not None:
            self._hooks.append(RunFolder(run_dir, run, loaded_from))
            self._hooks.append(partial(logging_failures, PATH.read("run_dir", run_dir).absolute()))
        if progress or (progress is None and sys.stdout is not None and sys.stdout.isatty()):
            self._hooks.append(Progress(run))

    @property
    def algorithm(self) -> Any:
        """The hyperparameters, with every "auto" resolved. In a game, the players by key."""
        return self._run.seating.entries()

    @property
    def steps(self) -> int:
        """The number of steps given to the learners, summed over all parallel environments."""
        return self._run.trainer.steps

    @property
    def observation_space(self) -> Any:
        """The observation space. In a game, a mapping from each agent's name to its space."""
        return self._run.seating.by_agent(lambda seat: seat.interface.spaces.observation)

    @property
    def action_space(self) -> Any:
        """The action space. In a game, a mapping from each agent's name to its space."""
        return self._run.seating.by_agent(lambda seat: seat.interface.spaces.action)

    @property
    def workers(self) -> int:
        """The number of worker processes that are currently stepping environments."""
        return 0 if (batch := self._environments.batch) is None else batch.workers

    def learn(
        self,
        steps: float,
        *,
        callback: Callback | None = None,
        evaluate_every: float | None = None,
        evaluate_episodes: int | None = None,
        evaluate_env: Any = None,
        evaluate_opponents: Mapping[Any, Any] | None = None,
        stop_at: float | None = None,
    ) -> Self:
        """Trains for at least `steps` more steps, and returns the agent.

        Training ends on a whole iteration. Offline learning counts samples as steps, and BC stops
        early once it no longer improves.

        Args:
            callback: A function that is called with each iteration's metrics. It may evaluate and
                save the agent, and it can stop training by returning False.
            evaluate_every: The number of steps between evaluations. One more evaluation runs at the
                end. Evaluations report the metric `evaluation_return`, and decide which policy is
                saved as `best.tenon`.
            evaluate_episodes: The number of episodes in each evaluation. The default is 10, or 400
                for a mixed strategy.
            evaluate_env: The environment to evaluate in, like `env` in `evaluate`.
            evaluate_opponents: In a game, the players to evaluate against, like `opponents` in
                `evaluate`.
            stop_at: Training stops once an evaluation reaches this return and meets all of the
                algorithm's `limits`.
        """
        schedule = EvaluationSchedule.of(locals())
        if steps := count(0).read("steps", steps):
            self._leave_own_loop()
            hooks = self._hooks if callback is None else [*self._hooks, calling(callback)]
            if schedule is not None:
                episodes = schedule.evaluate_episodes or self._usual_episodes
                schedule = schedule._replace(evaluate_episodes=episodes)
                where, against = (
                    self._environments.apart(evaluate_env),
                    self._opened(evaluate_opponents),
                )
                evaluate = partial(self._scored, env=where, opponents=against)
                hooks = [partial(evaluating, self._run, schedule, evaluate), *hooks]
            self._environments.for_training()
            self._environments.say_of_lost_calls()
            self._begin_training()
            loop.learn(self._run, self._environments.for_training, steps, hooks)
        return self

    def set_env(self, env: Any = None, *, env_kwargs: Mapping[str, Any] | None = None) -> None:
        """Switches to another environment, or to the current one with changed `env_kwargs`.

        Call it between calls of `learn`, or from a callback. Evaluation, the reported returns and
        the run folder then refer to the new task, and the metric `stage` counts the switches.
        Asking for the current task changes nothing.
        """
        self._leave_own_loop()
        folder = next((hook for hook in self._hooks if isinstance(hook, RunFolder)), None)
        keep = folder.keep_the_stage if folder else lambda: None
        if self._environments.change_to(env, env_kwargs, before=keep) and folder:
            folder.note_a_new_task()

    def call_env(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls the method `name` on every parallel environment, or reads that attribute.

        Returns one result per environment. The call is repeated on environments that are made
        later, such as for an evaluation, after a failure or after loading. The repeats use the
        values that the arguments have now.
        """
        return self._environments.call(Call(TEXT.read("name", name), args, kwargs).copied())

    def explore(self, observation: Any, *, mask: Any = None) -> Any:
        """Returns the action to try in your own training loop, with exploration and warm-up.

        Apply the action, and pass the outcome to `observe`. The first call begins an episode, and
        so does the first call after an episode ends.
        """
        self._mention_wrappers()
        return self._own_loop().explore(observation, mask)

    def observe(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        *,
        action: Any = None,
        mask: Any = None,
    ) -> dict[str, float] | None:
        """Records the outcome of the last `explore`, and runs an update if one is due.

        Returns the iteration's metrics if an iteration has ended, and otherwise None.

        Args:
            action: The action that was really applied, if something overrode the agent's.
            mask: The action mask for `observation`. The default is `info["action_mask"]`.
        """
        flags = terminated, truncated
        return self._own_loop().observe(observation, reward, flags, info, action, mask)

    def act(
        self,
        observation: Any,
        *,
        mask: Any = None,
        deterministic: bool | None = None,
        name: Any = None,
    ) -> Any:
        """Returns the action for one raw observation, as a member of the action space.

        In a game, `name` picks the agent. A policy with memory, frame stacking, `max_change` or a
        baseline treats successive calls as the steps of one episode, until you call `reset`.

        By default the action is the likeliest, or is drawn from a `mixed_strategy` if self-play has
        learnt one. `deterministic=True` always takes the likeliest, and False samples as in
        training.
        """
        self._mention_wrappers()
        return self._predictor.act(
            self._run.seating.name_for(name), observation, mask, deterministic
        )

    def inspect(self, observation: Any, *, mask: Any = None, name: Any = None) -> dict[str, Any]:
        """Returns the values and the action distribution behind the action for an observation.

        It doesn't advance the policy's memory, so call it before `act`. The result has whichever of
        these keys the agent can compute. All but the first two are nested like the action.

        - `familiar`: whether the observation is like those that the policy trained on.
        - `value`: the expected discounted return, in the reward's own units.
        - `q_values`: the expected return of each discrete option, along the last axis. A masked
          option has -inf.
        - `probabilities`: the probability of each discrete option during exploration.
        - `mean` and `std`: those of continuous actions during exploration, in the actions' units.
        """
        self._mention_wrappers()
        name = self._run.seating.name_for(name)
        return self._predictor.inspect(name, observation, mask, has_critics=self._run.is_whole)

    def reset(self, *, name: Any = None, action: Any = None) -> None:
        """Makes the next `act` begin an episode, for every agent or only for the named one.

        Args:
            action: The actuators' present position. The next action, from `act`, `predict` or
                `explore`, differs from it by no more than `max_change`. Without it, the next action
                is free.
        """
        seating = self._run.seating
        is_for_all = name is None and action is None
        for each in seating.names if is_for_all else [seating.name_for(name)]:
            self._predictor.reset(each, action)
        if self._run.user_steps is not None:
            self._run.user_steps.restart()

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
        name: Any = None,
    ) -> tuple[Any, Any]:
        """Returns `(action, state)` for one observation or a batch, as Stable-Baselines3 does.

        `state` holds any hidden state, so pass it back in with the next call. `episode_start`
        clears it, row by row. A batch of Dict or Tuple actions is returned as a list.
        """
        self._mention_wrappers()
        name = self._run.seating.name_for(name)
        return self._predictor.predict(
            name, observation, action_masks, state, episode_start, deterministic
        )

    def evaluate(
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        deterministic: bool | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        opponents: Mapping[Any, Any] | None = None,
    ) -> Evaluation:
        """Plays whole episodes and returns their results, without affecting training.

        Args:
            env: The environment to play in. The default is new instances of the agent's own.
            seed: The seed that selects the episodes. By default every call plays the same episodes,
                and a `best.tenon` plays different ones from those it was selected on.
            max_steps: The length at which an episode is cut off. By default it is cut off with a
                warning after 10,000 steps, unless the environment's spec has a longer time limit.
            opponents: In a game, replacement players for some agents, by name or glob pattern.
        """
        with self._playing(episodes, env, deterministic, seed, max_steps, opponents) as playing:
            return evaluate(*playing)

    def record(
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        deterministic: bool | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        opponents: Mapping[Any, Any] | None = None,
        name: Any = None,
    ) -> Demonstrations:
        """Records and returns the episodes that `evaluate` plays with the same arguments.

        In a game, each agent's moves form a separate episode. `name` is a name or a glob pattern
        that selects the agents. By default all agents are recorded, if their spaces are equal.
        """
        with self._playing(episodes, env, deterministic, seed, max_steps, opponents) as (setup, _):
            return demonstrations_of(setup, name)

    def save(self, path: PathLike, *, policy_only: bool = False) -> None:
        """Saves the agent to one file, atomically.

        With `policy_only`, the saved agent can act, but can't resume training exactly.
        """
        checkpoint.write(PATH.read("path", path), self._run.snapshot(policy_only))

    def close(self) -> None:
        """Closes the environments and workers that Tenon made, as leaving a `with` block does.

        They are reopened if they are needed again. After `explore`, this also saves a checkpoint to
        `run_dir` and unlocks that folder.
        """
        self._leave_own_loop()
        self._environments.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        players = ", ".join(map(str, self._run.seating.seats))
        where = self._run.env_record.name
        return one_line(f"<tenon.Agent: {players} on {where}, {self.steps:,} steps>")

    def _scored(
        self,
        episodes: int,
        env: Environment | None,
        seed: int | None = None,
        passed_over: int = 0,
        opponents: Mapping[Any, Any] | None = None,
    ) -> Metrics:
        """Returns the metrics that training, a study and a search rank this policy by."""
        run = self._run
        is_own = env is None or run.env_record.is_of(env)
        known = [key for seat in run.seating.learning for key in seat.interface.info_keys]
        with self._environments.for_evaluation(env) as task:
            task = replace(task, passed_over=passed_over)
            seed = run.seed if seed is None else seed
            result = self.evaluate(episodes, env=task, seed=seed, opponents=opponents)
        # Training in the same environment has already checked that these info keys occur.
        return evaluation_metrics(
            run.seating, result, known if is_own and run.trainer.online else ()
        )

    @property
    def _usual_episodes(self) -> int:
        mixes = any(mixed_strategy_of(seat.settings) for seat in self._run.seating.learning)
        return EPISODES_OF_A_MIXED_STRATEGY if mixes else DEFAULT_EPISODES

    def _opened(self, opponents: Any) -> dict[Any, Any]:
        """Loads the opponents' files once, and checks now that they can play here."""
        given = _mapping("evaluate_opponents", opponents, "{'B': tenon.RandomPlayer()}")
        if opened := with_saved_agents(given):
            with_opponents(self._run.seating, opened)
        return opened

    def _mention_wrappers(self) -> None:
        if self._unmentioned_wrappers:
            names, self._unmentioned_wrappers = self._unmentioned_wrappers, ()
            warn(
                f"The policy was trained inside {self._run.env_record.described(names)}, and a "
                "file holds no code. Give it the observations that came out of that, and pass its "
                "actions back through. To confirm that you do, load it with wrappers= or env=."
            )

    def _begin_training(self) -> None:
        self._run.selected_on = 0
        if not self._run.is_whole:
            warn("Only a policy was loaded, so the critic and the optimizer start afresh.")
            self._run.is_whole = True

    def _own_loop(self) -> UserLoop:
        if self._user_loop is None:
            if self._run.trainer.needs_gradients:
                raise TenonError(
                    "APG can't learn in your own loop, since a plant gives no gradients. Call act, "
                    "or pass this agent as start_from to PPO, SAC or TD3."
                )
            self._begin_training()
            self._user_loop = UserLoop(self._run, self._environments, self._hooks)
            # This saves the last steps even if the program exits without calling `close`.
            self._end_user_loop = weakref.finalize(self, self._user_loop.close)
        return self._user_loop

    def _leave_own_loop(self) -> None:
        if self._user_loop is not None:
            self._user_loop = None
            self._end_user_loop()

    @contextmanager
    def _playing(
        self,
        episodes: int,
        env: Any = None,
        deterministic: bool | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        opponents: Mapping[Any, Any] | None = None,
        watched: bool = False,
    ) -> Iterator[tuple[EvaluationSetup, list[Name]]]:
        """Yields the setup for playing the episodes, and the agents whose mean return is the score.

        `env` may be an `EvaluationTask`. With `watched`, the episodes are played in this process.
        """
        run, seating = self._run, self._run.seating
        plan = EpisodePlan(episodes, run.evaluation_seed if seed is None else seed, max_steps)
        if opponents := _mapping("opponents", opponents, "{'B': tenon.RandomPlayer()}"):
            seating = with_opponents(seating, with_saved_agents(opponents))
        opened = (
            nullcontext(env)
            if isinstance(env, EvaluationTask)
            else self._environments.for_evaluation(env)
        )
        with opened as task:
            task = replace(task, worker_options=NO_WORKERS) if watched else task
            task = replace(task, passed_over=run.selected_on) if seed is None else task
            copies = 1 if watched else task.copies_for(seating, plan, run.num_envs)
            with task.played_by(seating, deterministic, plan, copies) as setup:
                yield setup, own_seats(run.seating, seating)


def load(
    path: PathLike,
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    parts: Mapping[Any, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    run_dir: PathLike | None = None,
    progress: bool | None = None,
) -> Agent:
    """Loads an agent from a checkpoint file or a run folder.

    Args:
        env: The environment. It is needed only to learn or evaluate, and only if the original had
            no registered id.
        env_kwargs: Environment arguments that the file leaves out, such as a password, or that you
            want to change.
        wrappers: The wrappers that the environment had. A checkpoint holds no code, so pass them
            again.
        parts: Your own code, which a checkpoint doesn't hold. Pass the `encoder`, `torso`,
            `distribution`, `algorithm` and `baseline` under those names, and the functions that
            played in a game under their keys.
        settings: New values, by name, for settings that don't determine the structure of the saved
            state. In a game, a setting applies to every learner that has it, and a mapping under a
            learner's key applies only to that learner. It also takes a new `authority`.
        workers: As for `Agent`. A checkpoint doesn't store it.
        ray: As for `Agent`. A checkpoint doesn't store it.
        run_dir: A new folder, or the run folder whose latest checkpoint is being loaded.
    """
    changes = _mapping("settings", settings, "{'gamma': 0.9}")
    file = layout.checkpoint_at(PATH.read("path", path))
    run = Run.read(file, changes, _mapping("parts", parts, "{'B': rival}"))
    wrappers = wrappers_of(wrappers)
    record, environment = run.env_record, None
    if isinstance(env, Environment):
        environment = record.complete(env, wrappers)
    elif env is not None:
        environment = record.complete(Environment(env, env_kwargs, wrappers))
    elif env_kwargs:
        environment = record.remake(dict(_mapping("env_kwargs", env_kwargs, "{'g': 9}")), wrappers)
    wrappers = wrappers if environment is None else environment.wrappers
    agent = Agent.__new__(Agent)
    agent._assemble(
        run,
        environment,
        wrappers,
        _worker_options(workers, ray),
        run_dir,
        progress,
        loaded_from=file,
    )
    if environment is not None:
        environment.require_fit(run.seating.specs_in(environment.spaces()))
        record.check_wrappers_of(environment)
        if run.stage:
            record.say_if_another(environment)
    elif not wrappers and run.seating.learning:
        agent._unmentioned_wrappers = record.expected_wrappers
    return agent


def _worker_options(workers: Any, ray: Any) -> WorkerOptions:
    return WorkerOptions(
        None if workers is None else WORKERS.read("workers", workers),
        None if ray is None else TEXT.read("ray", ray),
    )


def _mapping(name: str, given: Any, example: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise TenonError(f"{name} takes a mapping, such as {example}, not {brief(given)}.")
    return given or {}
