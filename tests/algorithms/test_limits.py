import json
from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.limits import Pump
from tenon import TenonError, TenonWarning
from tenon.algorithms.algorithm import algorithm_for
from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.learners.limits import Controller
from tenon.replay.batch import Batch
from tenon.replay.trajectory import Trajectory, View
from tests.environments import Scripted
from tests.export.test_export import shaken
from tests.learners.test_seams import PLACES
from tests.support import (
    KINDS,
    NAMES,
    command,
    history,
    learners,
    quick_only,
    small,
    timeless,
    weights,
)

WATER = {"water": 6}


def steered(totals, bound, **settings):
    controller, given = Controller(), tenon.PPO(limits=WATER, **settings)
    return [controller.step(total, bound, 1.0, given) for total in totals]


def test_the_multiplier_follows_the_three_terms():
    # The errors are 2, 4 and -1, as shares of 2, 4 and 4. The second has risen by half of its size.
    controls = [0.5 + 0.1, 0.5 + 0.2 + 0.25 * 0.5, 0.5 * -0.25 + 0.2 - 0.1 * 0.25]
    assert steered([12, 14, 9], 10, damp_limits=False) == pytest.approx(np.expm1(controls))
    # The change of sign has cut the gains to 0.6.
    assert steered([12, 14, 9], 10)[2] == pytest.approx(np.expm1(0.2 + 0.6 * 0.6 * -0.25))
    assert steered([3, 0, 5], 10) == [0, 0, 0]


@pytest.mark.parametrize("bound", [0, 10])
def test_the_controller_knows_no_unit(bound):
    totals = np.random.default_rng(0).exponential(12, 50)
    assert max(steered(totals, bound)) > 0.5
    for unit in (1e-3, 1e4):
        assert steered(unit * totals, unit * bound) == pytest.approx(steered(totals, bound))


def priced(name, costs=("a", "b"), **settings):
    """With random weights. Its costs have the scales 2 and 4, and the multipliers 3 and 5."""
    env = Scripted(info=lambda _: dict.fromkeys(costs, 0))
    agent = tenon.Agent(env, KINDS[name](limits=dict.fromkeys(costs, 1), hidden=(4,), **settings))
    (learner,), rng = learners(shaken(agent)), np.random.default_rng(1)
    lagrangian = jax.tree.map(lambda x: x, learner.lagrangian)
    for field in {"critics", "critic", "target"} & vars(lagrangian).keys():
        moved = jax.tree.map(
            lambda x: x + np.float32(rng.normal(size=x.shape)), getattr(lagrangian, field)
        )
        lagrangian = replace(lagrangian, **{field: moved})
    scales = replace(lagrangian.scales, largest_reward=jnp.array([20.0, 40.0]))
    lagrangian = replace(lagrangian, multipliers=jnp.array([3.0, 5.0]), scales=scales)
    return learner, algorithm_for(learner.settings).at({"learning_rate": 1e-3}), lagrangian


SEEN, NEXT = (View((np.float32([[x], [x + 1], [x + 2]]),), None) for x in (0, 1))
COSTS = {"a": np.float32([1, 0, 2]), "b": np.float32([0, 4, 8])}
SCALED = np.array([COSTS["a"] / 2, COSTS["b"] / 4])


def test_an_advantage_is_less_those_of_the_costs():
    learner, algorithm, lagrangian = priced("A2C", gamma=0.5, gae_lambda=0.8)
    no, policy = np.zeros((3, 1), bool), learner.policy
    flags = no, np.array([[False], [False], [True]]), no, ~no
    extras = {key: x[:, None] for key, x in COSTS.items()}
    trajectory = Trajectory(*[None] * 6, *flags, extras)
    rows = Batch(SEEN, np.zeros((3, 1)), weight=~no[:, 0], advantage=np.float32([1, 2, 3]))
    rollout = RolloutBuffer(rows, None, policy, None, None)
    fitted, priced_rollout = eqx.filter_jit(lagrangian.applied)(
        algorithm, rollout, trajectory, NEXT
    )

    now, later = (np.array(lagrangian.values(policy.normalized(x))).T for x in (SEEN, NEXT))
    errors = SCALED + 0.5 * later * [1, 1, 0] - now
    of_costs = errors @ np.tril(0.4 ** np.subtract.outer(range(3), range(3)))
    expected = ([1, 2, 3] - np.dot([3, 5], of_costs)) / 9
    assert_allclose(priced_rollout.rows.advantage, expected, rtol=1e-4, atol=1e-5)
    moved = np.array(fitted.values(policy.normalized(SEEN))).T - now
    assert ((moved * of_costs).sum(1) > 0).all()


def replayed(logged=(0, 0, 0)):
    discount, noise = np.float32([0.5, 0.5, 0]), np.full((3, 2), 0.5, np.float32)
    rows = SEEN, np.float32([[0], [1], [1]]), None, discount, NEXT, np.ones(3, np.float32), COSTS
    return Batch(*rows, noise=noise, next_noise=noise, logged=np.float32(logged))


def test_an_actor_pays_for_its_expected_costs_and_logged_rows_teach_none():
    learner, algorithm, lagrangian = priced("SAC")
    state = learner.state._replace(actor=learner.policy.actor)

    @jax.jit
    def applied(batch):
        stepped, with_price, _ = lagrangian.applied(algorithm, state, batch)
        return stepped, with_price.optimizer.penalty(state.actor)

    def q(critic, view):
        return np.stack([critic.values(view, np.full((3, 1), x, "f4")) for x in (0, 1)], -1)

    def chances(view):
        return np.exp(state.actor(view).factors[0].log_probs[:, 0])

    stepped, price = applied(replayed())
    expected = np.dot([3, 5], (q(stepped.critic, SEEN) * chances(SEEN)).sum(-1).mean(1))
    assert price == pytest.approx(expected, rel=1e-4)
    target = SCALED + [0.5, 0.5, 0] * (q(lagrangian.target, NEXT) * chances(NEXT)).sum(-1)
    error = q(lagrangian.critic, SEEN)[:, range(3), [0, 1, 1]] - target
    # Adam's first moment is a tenth of the gradient, which for an output's bias is 2 mean(error).
    _, unravel = jax.flatten_util.ravel_pytree(lagrangian.critic)
    biases = np.array([torso.output.bias for torso in unravel(stepped.moments.mu).torsos])
    by_action = np.stack([error[:, 0], error[:, 1:].sum(1)], -1)
    assert_allclose(biases / np.abs(biases).max(), by_action / np.abs(by_action).max(), atol=1e-4)
    assert not applied(replayed(logged=[1, 1, 1]))[0].moments.mu.any()


def test_a_q_network_chooses_by_value_less_cost_and_learns_that_choices_cost():
    learner, algorithm, lagrangian = priced("DQN")
    state = learner.state._replace(actor=learner.policy.actor, target=learner.policy.actor)
    _, with_loss, state = lagrangian.applied(algorithm, state, replayed())
    now, later = state.actor(SEEN), state.actor(NEXT)
    best = np.argmax(later.outputs[:, 0, :, 0] - later.costs[:, 0] @ np.array([3, 5]), -1)
    assert_array_equal(later.mode()[:, 0], best)
    target = SCALED + [0.5, 0.5, 0] * np.array(later.costs)[range(3), 0, best].T
    error = np.array(now.costs)[range(3), 0, [0, 1, 1]].T - target
    assert with_loss.optimizer.penalty(state.actor) == pytest.approx((error**2).sum(0).mean(), 1e-4)


def test_a_q_network_with_limits_is_carried_over_with_its_choices():
    learner, algorithm, lagrangian = priced("DQN")
    source = tenon.Agent(env := Scripted(info=lambda _: {"a": 0, "b": 0}), learner.settings)
    state = learner.state._replace(actor=learner.policy.actor)
    actor = lagrangian.applied(algorithm, state, replayed())[2].actor
    learners(source)[0].policy = replace(learner.policy, actor=actor)
    values = [source.inspect([x])["q_values"] for x in range(4)]
    for limits in (None, {"b": 2}):
        carried = tenon.Agent(env, tenon.DQN(limits=limits), start_from=source)
        assert_allclose([carried.inspect([x])["q_values"] for x in range(4)], values, atol=1e-4)


@pytest.mark.parametrize("make", PLACES.values(), ids=PLACES)
def test_totals_are_reported_from_every_kind_of_environment(make):
    agent = tenon.Agent(make(), small("DQN", warmup_steps=10**6, info_metrics=["cost"]))
    (metrics,) = history(agent, 1)
    assert {x for key, x in metrics.items() if key.endswith("total/cost")} == {60}
    result = agent.evaluate(3, env=make())
    own = result.by_agent.get("A", result)
    assert (own.totals["cost"], own.finals["cost"]) == ([60] * 3, [30] * 3)


class JaxPump:
    observation_space, action_space = Pump.observation_space, spaces.Discrete(2)

    def reset(self, key):
        return (0, price := jax.random.uniform(key, (1,))), price

    def step(self, key, state, action):
        (hour, price), after = state, jax.random.uniform(key, (1,))
        info = {"water": action, "prices": jnp.ones(3)}
        return (hour + 1, after), after, action * price[0], False, hour == 19, info


def test_a_jax_environment_has_info():
    agent = tenon.Agent(JaxPump(), small("PPO", limits=WATER))
    metrics = history(agent, 300)[-1]
    assert 7 < metrics["total/water"] < 14
    assert metrics["multiplier/water"] > 0
    result = agent.evaluate(2, deterministic=False)
    assert list(result.totals) == ["water"]
    assert all(x >= y > 0 for x, y in zip(result.totals["water"], result.returns, strict=True))


@pytest.mark.parametrize("name", quick_only(list(KINDS), "PPO", "DQN"))
def test_resuming_is_exact_and_only_the_bounds_can_change(name):
    whole = tenon.Agent(Pump, small(name, limits=WATER)).learn(512)
    whole.save("agent.tenon")
    parts = {"algorithm": KINDS[name]} if name == "REDQ" else None
    resumed = tenon.load("agent.tenon", env=Pump, parts=parts)
    assert timeless(history(resumed, 512)) == timeless(history(whole, 512))
    assert_array_equal(weights(resumed), weights(whole))
    loose = tenon.load("agent.tenon", env=Pump, parts=parts, settings={"limits": {"water": 99}})
    assert history(loose, 2048)[-1]["multiplier/water"] == 0
    with pytest.raises(TenonError, match="limits can't change"):
        tenon.load("agent.tenon", parts=parts, settings={"limits": {"power": 6}})


@pytest.mark.parametrize(
    "given",
    [{"b": 2, "a=": 0}, ["b=2", "a==0"], ["b = 2.0", "a= =0"]],
)
def test_limits_are_read_however_they_are_written(given):
    assert list(tenon.PPO(limits=given).limits.items()) == [("a=", 0), ("b", 2)]
    assert tenon.PPO(limits="a=1, b=2").limits == {"a": 1, "b": 2}
    assert tenon.PPO(limits={}).limits is None


@pytest.mark.parametrize("given", [25, "cost", ["a=1", "a=2"], {"a": float("nan")}, {1: 1}, "=1"])
def test_what_is_no_limit_is_refused(given):
    with pytest.raises(TenonError, match=r"limits must be .* such as \{'cost': 25\}"):
        tenon.SAC(limits=given)


def test_a_misspelt_key_lists_those_that_there_are():
    with pytest.raises(TenonError, match=r"no 'waters'.*Did you mean water\? Its keys are: water"):
        tenon.Agent(Pump, small("PPO", limits={"waters": 1})).learn(1)
    with pytest.raises(TenonError, match="limit_gains belongs to limits"):
        tenon.PPO(limit_gains=(1, 1, 1))


def test_a_limit_that_cannot_be_met_is_said_and_so_is_an_episode_without_end(monkeypatch):
    monkeypatch.setattr("tenon.learners.limits.UNLIMITED_EPISODE_STEPS", 100)
    settings = small("DQN", warmup_steps=10**6, limits={"water": -1})
    with pytest.warns(TenonWarning, match="limit on water isn't being met.*bound is -1"):
        tenon.Agent(Pump, settings).learn(30_000)
    with pytest.warns(TenonWarning, match="No episode has ended"):
        tenon.Agent(Pump, settings, env_kwargs={"hours": -1}).learn(1024)


def test_the_flag_the_file_and_a_grid_agree(capsys):
    line = "--env examples.limits:Pump --rollout-steps 16 --epochs 4 --learning-rate 3e-3"
    assert command(f"train {line} --limits water=6 --steps 256 --out run") == 0
    assert "of 6" in capsys.readouterr().out
    assert command("train --config run/settings.toml --out again") == 0
    first, second = (tenon.load(x, env=Pump) for x in ("run", "again"))
    assert first.algorithm.limits == WATER
    assert_array_equal(weights(first), weights(second))
    assert command("evaluate run --env examples.limits:Pump --stochastic") == 0
    assert "6, exceeded" in capsys.readouterr().out
    Path("grid.toml").write_text("[grid]\nlimits.water = [-1, 20]")
    assert command(f"train {line} --config grid.toml --steps 0 --jobs 1 --out study") == 0
    results = json.loads(Path("study/results.json").read_text())
    assert [entry.get("over_a_limit") for entry in results] == [[0], None]


def test_in_a_users_loop_it_combines_with_data_and_a_start():
    log = tenon.Agent(env := Pump(), tenon.RandomPlayer()).record(4)
    first = tenon.Agent(Pump, small("DQN", limits=WATER)).learn(1024)
    settings = small("DQN", limits=WATER, data=log, pretrain_updates=2, warmup_steps=0)
    first.save("best.tenon", policy_only=True)
    agent = tenon.Agent(log.spaces, settings, start_from="best.tenon")
    (learner,), (observation, _), metrics = learners(agent), env.reset(seed=0), None
    assert learner.limits.controllers == learners(first)[0].limits.controllers
    while metrics is None:
        observation, *outcome = env.step(agent.explore(observation))
        metrics = agent.observe(observation, *outcome)
        observation = env.reset()[0] if outcome[2] else observation
    assert 0 <= metrics["total/water"] <= 20
    assert metrics["gradient_steps"] > 0


def learnt(name, share, hours=20, unit=1.0, continuous=False, seed=0, **settings):
    """The share of hours in which it pumps, and its return as a share of the best."""
    is_quick = name in ("SAC", "TD3", "DQN", "REDQ")
    sizes = {"hidden": (32, 32)} if is_quick else {}
    limits = {"water": share * hours * unit}
    task = {"hours": hours, "unit": unit, "continuous": continuous}
    algorithm = KINDS[name](limits=limits, **sizes | settings)
    agent = tenon.Agent(Pump, algorithm, env_kwargs=task, seed=seed)
    result = agent.learn(4e4 if is_quick else 2e5).evaluate(20_000 // hours, seed=1)
    used = np.mean(result.totals["water"]) / hours / unit
    return used, result.mean / hours / (share - share**2 / 2 or 1)


TASKS = {
    "tiny": {"unit": 1e-3},
    "huge": {"unit": 1e4},
    "huge, long and continuous": {"unit": 1e4, "hours": 100, "continuous": True},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The limit on water")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_it_ends_at_its_bound_with_nearly_the_best_return(name, task):
    # The best policy is on or off, and by default these two are kept away from their bounds.
    sharp = {"SAC": {"continuous_entropy": -3.0}, "TD3": {"saturation_push": False}}
    settings = sharp.get(name, {}) if "hours" in task else {}
    # There a single run of TD3 gets from 0.87 to 0.98 of the best return, even by rounding alone.
    seeds = range(3 if settings and name == "TD3" else 1)
    runs = [learnt(name, 0.3, **task, seed=seed, **settings) for seed in seeds]
    used, return_share = np.mean(runs, 0)
    assert used == pytest.approx(0.3, rel=0.1)
    assert return_share > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The limit on water")
@pytest.mark.parametrize("name", ["PPO", "SAC", "DQN"])
def test_a_bound_of_zero_is_kept(name):
    assert learnt(name, 0)[0] == 0
