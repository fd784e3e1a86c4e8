"""Scores several players on the same episodes."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from tenon.comparison.in_a_model import compared_in
from tenon.comparison.lineup import Lineup
from tenon.comparison.result import Comparison
from tenon.envs import repeating
from tenon.errors import TenonError, warn
from tenon.evaluation.budgets import OverBudgetError
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.scores import Evaluation, evaluate
from tenon.settings.values import SEED, count
from tenon.training.scoring import warn_if_returns_cancel

__all__ = ["Comparison", "compare", "compared"]


def compare(
    players: Mapping[Any, Any],
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 30,
    seed: int | None = None,
) -> Comparison:
    """Plays agents and rules on the same episodes, so that luck cancels in their differences.

    Args:
        players: Maps each name to an agent, a function of the observation, or the path of a
            checkpoint, a run or a study. A list of agents or paths means one training's seeds. An
            agent's baseline joins them by itself, as the first player.
        env: The environment to play in. The default is the one that the agents were trained in.
            In a `DynamicsModel`, the controller that made the log joins the players.
        env_kwargs: Arguments of that environment to change, such as a gain that may be off.
        seed: Chooses the episodes, as in `Agent.evaluate`. The default is the lowest seed, from 0,
            whose episodes weren't used to select one of the players as a `best.tenon`.
    """
    with closing(Lineup(players, env, env_kwargs)) as lineup:
        return compared(lineup, episodes, seed)


def compared(lineup: Lineup, episodes: Any, seed: Any = None, **options: Any) -> Comparison:
    seed = lineup.avoid_the_selecting_episodes() if seed is None else SEED.read("seed", seed)
    options |= {"seed": seed, "episodes": count(2).read("episodes", episodes)}
    if model := lineup.task.environment.model:
        return compared_in(model, lineup, options)
    evaluations, plans = dict[Any, list[Evaluation]](), list[EpisodePlan]()
    scored: set[Any] = set()
    cause = None
    for name, player in ((name, x) for name, group in lineup.groups.items() for x in group):
        with lineup.seated(player) as seated, _blaming(name):
            seating = seated.agent._run.seating
            scored.add(frozenset(x for seat in seating.learning for x in seat.place.agents))
            if seating.is_game and len(scored) > 1:
                raise TenonError(
                    f"{name} has learnt other seats of the game than the players before it, "
                    "so their returns aren't alike. Compare agents of the same seats."
                )
            with seated.agent._playing(**seated.options, **options) as (setup, seats):
                result = evaluate(setup, seats)
            cause = cause if plans else seated.options["env"].why_episodes_differ(setup)
        warn_if_returns_cancel(seating, result)
        evaluations.setdefault(name, []).append(replace(result, by_agent={}))
        plans.append(setup.plan)
    starts = [plan.starts[: plan.distinct] for plan in plans]
    shared = set.intersection(*map(set, starts))
    failures_explain_it = len(shared) > 1 and any(plan.has_met_a_failure for plan in plans)
    if len(shared) < min(map(len, starts)) and not (cause or failures_explain_it):
        cause = "its instances differ from each other, or its failures gave each player others"
    if cause:
        warn(
            f"Episodes don't repeat: the same seed gave two different episodes, since {cause}. The "
            f"players' luck then doesn't cancel, and the intervals are wider. {repeating.REMEDY}"
            + " If it walks through its own data, pass its id, class or function, and no instance."
            * (not lineup.task.environment.can_be_copied)
        )
    if cause or len(shared) == options["episodes"]:
        return Comparison(evaluations, seed, is_paired=not cause)
    places = iter([n for n, start in enumerate(own) if start in shared] for own in starts)
    counted = {name: [next(places) for _ in runs] for name, runs in evaluations.items()}
    return Comparison(evaluations, seed, counted=counted)


@contextmanager
def _blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except OverBudgetError as error:
        raise TenonError(
            f"{name} breaks the budget that another player is held to. {error}. Have it keep "
            "within the budget, or its score is of an easier task."
        ) from None
