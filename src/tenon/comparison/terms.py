"""Determines the one task that all the players of a comparison play."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from tenon.agent import Agent
from tenon.envs.environment import Environment
from tenon.envs.habits import Habits
from tenon.envs.workers.pool import WorkerOptions
from tenon.errors import TenonError, brief
from tenon.evaluation.task import EvaluationTask
from tenon.settings.budget import Budget
from tenon.settings.evaluating import DEFAULT_EPISODES
from tenon.settings.players import Name, listed
from tenon.storage.withholding import checksum, shareable
from tenon.training.env_record import EnvRecord


class Terms(NamedTuple):
    """The conditions that one agent was trained under."""

    record: EnvRecord
    options: WorkerOptions
    budgets: dict[Name, Budget]
    seed: int
    selected_on: int
    """The number of that seed's episodes that were used to select the agent as a run's best."""
    agent: Agent | None
    """The agent, or None for a checkpoint file, which is loaded again when its turn comes."""
    baseline: Any
    """The rule that it corrects, if any."""

    @classmethod
    def of(cls, agent: Agent, is_a_file: bool = False, is_a_best: bool = False) -> Self:
        run, seats = agent._run, agent._run.seating.seat_of
        budgets = {name: x for name, seat in seats.items() if (x := seat.interface.budget)}
        selection = run.seed, run.selected_on or DEFAULT_EPISODES * is_a_best
        options = agent._environments.worker_options
        baseline = run.seating.seats[0].interface.control.baseline
        own = None if is_a_file else agent
        return cls(run.env_record, options, budgets, *selection, own, baseline)


def common_task(
    trained: Sequence[Terms], env: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Any]
) -> EvaluationTask:
    """Returns the agents' common task. Raises if their tasks differ and `env` doesn't settle it."""
    environment = _environment(trained, env, kwargs, wrappers)
    # A bare name means the environment with the arguments that the agents were trained with.
    alike = [x for x in trained if x.record.is_of(environment)]
    _require_agreement([x.record for x in alike], kwargs, wrappers)
    # Agents come before files, since files hold neither wrapper objects nor secrets.
    for each in sorted(alike, key=lambda x: x.agent is None):
        each.record.complete(environment, each.agent._environments.wrappers if each.agent else ())
    for agent in (x.agent for x in trained if x.agent and x.agent._run.num_envs == 1):
        # The agent's simulator may allow only one instance at a time.
        agent._environments.close()

    budgets: dict[Name, Budget] = {}
    for name, budget in (each for x in trained for each in x.budgets.items()):
        if budgets.setdefault(name, budget) != budget:
            raise TenonError(
                f"The agents were trained with the budgets {budgets[name]} and {budget}, so their "
                "scores are of different tasks. Evaluate each by itself."
            )
    # A comparison gives its own warning when episodes differ.
    environment.habits = Habits(has_warned=True)
    # Use the longest timeout and the highest failure rate that any agent was trained with.
    timeout = max(filter(None, (x.options.timeout for x in trained)), default=None)
    rate = max(filter(None, (x.options.failure_rate for x in trained)), default=None)
    return EvaluationTask(
        environment, WorkerOptions(None if timeout else 0, None, timeout, rate), budgets
    )


def _environment(
    trained: Sequence[Terms], env: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Any]
) -> Environment:
    if env is not None:
        return Environment(env, kwargs, wrappers)
    if not trained:
        raise TenonError("Rules have no environment of their own. Pass env=, or --env.")
    with_one = [x for x in trained if x.record.has_a_simulator]
    first = next((x for x in with_one if x.agent), (with_one or trained)[0])
    if first.agent is None:
        environment = first.record.remake(dict(kwargs), wrappers)
    else:
        own = first.agent._environments.own
        environment = own.twin() if own.can_be_copied else own
        environment = own.with_arguments(kwargs) if kwargs else environment
    for other in (x.record for x in with_one if not x.record.is_named(environment.name)):
        raise _ambiguous(f"in {environment.name} and in {other.name}")
    return environment


def _require_agreement(
    records: Sequence[EnvRecord], kwargs: Mapping[str, Any], wrappers: Sequence[Any]
) -> None:
    arguments = [shareable(x.all_kwargs) for x in records]
    for key in {key for own in arguments for key in own} - kwargs.keys():
        values = {checksum(x := own.get(key, "left out")): brief(x) for own in arguments}
        if len(values) > 1:
            raise _ambiguous(f"with {key} {' and '.join(sorted(values.values()))}")
    wrapped = {str([x.rpartition(":")[2] for x in record.wrappers]) for record in records}
    if len(wrapped) > 1 and not wrappers:
        raise _ambiguous(f"with the wrappers {' and '.join(sorted(wrapped))}")
    if not kwargs and any(x.log.terms != records[0].log.terms for x in records):
        names = {name: None for record in records for name in record.log.names}
        raise _ambiguous(f"after different uses of call_env, with {listed(names)}")


def _ambiguous(how: str) -> TenonError:
    return TenonError(
        f"The agents were trained {how}, and all are to play in one environment. Pass env= a "
        "function that makes it, or use --env and --env-kwargs."
    )
