import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import Budget, TenonError, TenonWarning
from tenon.replay.trajectory import View
from tenon.tasks.inventory import Inventory, base_stock
from tests.environments import Scripted
from tests.export.test_export import exported, shaken
from tests.support import KINDS, NAMES, command, learners, small

ORDERS, WEIGHTS = spaces.MultiDiscrete([9] * 3), [1, 2, 3]
SHARES = spaces.Box(0, 1, (4,))
SEEN = spaces.Dict(room=spaces.Box(0, 99, ()), x=spaces.Box(-9, 9, (2,)))
ALL = np.array(list(itertools.product(range(9), repeat=3)))


def shop(action=ORDERS, room=10.0, seen=SEEN, **more):
    def observe(env):
        return {"x": env.np_random.normal(size=2), "room": room if np.isscalar(room) else room(env)}

    return Scripted(seen, action, observe=observe, **more)


def drawn(agent, rooms, deterministic=False, **more):
    seen = {"x": np.random.default_rng(0).normal(size=(len(rooms), 2)), "room": rooms}
    return agent.predict(seen, deterministic=deterministic, **more)[0]


@pytest.mark.parametrize(
    ("action", "weights", "room", "barred"),
    [
        (ORDERS, WEIGHTS, 10, []),
        (ORDERS, WEIGHTS, 0, []),
        (spaces.Box(0, 8, (3,), int), WEIGHTS, 10, [0, 9, 18]),
        (ORDERS, [0.1, -0.2, 0], 0.3, [17]),
    ],
)
def test_the_allowed_combinations_have_all_the_probability(action, weights, room, barred):
    algorithm = tenon.PPO(ordinal=isinstance(action, spaces.Box))
    agent = shaken(tenon.Agent(shop(action), algorithm, budget=Budget(weights, "room")))
    mask = ~np.isin(np.arange(27), barred)
    view = View(
        (np.full(len(ALL), room, "f4"), np.ones((len(ALL), 2), "f4")), np.tile(mask, (729, 1))
    )
    chances = np.exp(
        jax.jit(lambda x: x(view).log_prob(np.float32(ALL)))(learners(agent)[0].policy)
    )
    allowed = (ALL @ weights <= room + 1e-9) & mask[np.add(ALL, [0, 9, 18])].all(1)
    assert not chances[~allowed].any()
    assert chances[allowed].sum() == pytest.approx(1, abs=1e-5)
    assert isinstance(action, spaces.Box) or chances[allowed].all()
    seen = {"x": np.ones((20_000, 2)), "room": np.full(20_000, room)}
    actions, _ = agent.predict(seen, action_masks=np.tile(mask, (20_000, 1)))
    assert_allclose(np.bincount(actions @ [81, 9, 1], minlength=729) / 20_000, chances, atol=0.012)


@pytest.mark.parametrize(
    ("action", "weights", "room"),
    [(ORDERS, WEIGHTS, 10), (spaces.MultiDiscrete([101] * 6), 1, 100)],
)
def test_at_first_no_element_is_starved(action, weights, room):
    agent = tenon.Agent(shop(action), tenon.PPO(), budget=Budget(weights, room))
    loads = drawn(agent, np.zeros(4000)).mean(0) * weights
    assert loads.min() > 0.6 * loads.max()


MIXED = spaces.Dict(
    n=spaces.Discrete(4, start=1), heat=spaces.Box(15, 30, (2,)), free=spaces.Discrete(2)
)
CASES = {
    "orders": (ORDERS, WEIGHTS, lambda x: x @ WEIGHTS, 0),
    "whole numbers": (spaces.Box(0, 100, (3,), int), WEIGHTS, lambda x: x @ WEIGHTS, 0),
    "shares": (SHARES, [1, 2, 3, 9.7], lambda x: x @ np.array([1, 2, 3, 9.7]), 0),
    "mixed": (
        MIXED,
        {"n": 3, "heat": [1, -0.5]},
        lambda rows: np.array([3 * x["n"] + x["heat"] @ np.array([1, -0.5]) for x in rows]),
        3,
    ),
}


def assert_kept(name, case, rows):
    action, weights, load, least = CASES[case]
    # Such a leaf has an origin, which the capacity must get back.
    env = shop(action, seen=spaces.Dict(x=SEEN["x"], room=spaces.Box(0, 99, (), np.float64)))
    agent = shaken(tenon.Agent(env, KINDS[name](hidden=(8,)), budget=Budget(weights, "room")))
    rooms = np.random.default_rng(1).uniform(least, 20, rows).round(1)
    for deterministic in (False, True):
        loads = load(drawn(agent, rooms, deterministic))
        assert (loads <= rooms).all()
        assert (loads > rooms - 1).any()
    return agent


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("PPO", "mixed"),
        pytest.param("SAC", "whole numbers", marks=pytest.mark.slow),
        ("TD3", "shares"),
        pytest.param("DQN", "orders", marks=pytest.mark.slow),
    ],
)
def test_act_and_both_exports_keep_to_it(name, case):
    exported(assert_kept(name, case, 1000))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_action_in_a_million_is_over_it(name):
    for case in ["orders"] if name == "DQN" else ["orders", "whole numbers", "shares"]:
        assert_kept(name, case, 500_000)


def test_exact_shares_add_up_and_an_allowed_action_stays_as_it_is():
    agent = shaken(tenon.Agent(shop(SHARES), tenon.PPO(), budget=Budget(1, 1, exact=True)))
    shares = drawn(agent, np.zeros(1000))
    assert_allclose(shares.sum(1), 1, atol=1e-6)
    assert ((shares >= 0) & (shares <= 1)).all()
    view = View((np.zeros(2, "f4"), np.zeros((2, 2), "f4")), None)
    rows = 2 * np.float32([[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 1, 0]]) - 1
    fitted = learners(agent)[0].policy(view).action(rows)
    assert_allclose((fitted + 1) / 2, [[0.1, 0.2, 0.3, 0.4], [0.25, 0.25, 0.5, 0]], atol=1e-6)


def test_entropy_and_kl_are_near_the_exact_ones():
    def policy(seed):
        agent = tenon.Agent(shop(), tenon.PPO(), budget=Budget(WEIGHTS, 14), seed=seed)
        return learners(shaken(agent) if seed else agent)[0].policy

    @jax.jit
    def both(first, second):
        p, q = (
            x(View((np.ones(729, "f4"), np.ones((729, 2), "f4")), None)) for x in (first, second)
        )
        log_p, log_q = p.log_prob(np.float32(ALL)), q.log_prob(np.float32(ALL))
        return p.entropy()[0], p.kl(q)[0], p.kl(p)[0], log_p, log_q

    entropy, kl, none, log_p, log_q = map(np.array, both(policy(0), policy(1)))
    assert entropy == pytest.approx(-np.exp(log_p) @ log_p, rel=0.15)
    assert kl == pytest.approx(np.exp(log_p) @ (log_p - log_q), rel=0.4)
    assert none == 0


def test_targets_never_value_an_action_that_is_over_it():
    view = View((np.full(500, 4, "f4"), np.zeros((500, 2), "f4")), None)
    (sac,), (dqn,) = (
        learners(shaken(tenon.Agent(shop(), x(hidden=(8,)), budget=Budget(WEIGHTS, "room"))))
        for x in (tenon.SAC, tenon.DQN)
    )
    noise = np.random.default_rng(0).random((500, 27), "f4")
    inputs, *_ = jax.jit(lambda x: sac.state.critic.coding.of_policy(x(view), noise))(sac.policy)
    assert (np.array(inputs).reshape(500, 3, 9).argmax(-1) @ WEIGHTS).max() == 4
    assert (
        np.array(jax.jit(lambda x: x(view).legal[0])(dqn.policy)).sum()
        == (ALL @ WEIGHTS <= 4).sum()
    )


LEARNERS = {
    **{f"{x}, orders": (x, ORDERS, {}) for x in NAMES},
    **{f"{x}, whole numbers": (x, spaces.Box(0, 80, (3,), int), {}) for x in NAMES if x != "DQN"},
    **{f"{x}, shares": (x, spaces.Box(0, 8, (3,)), {}) for x in NAMES if x != "DQN"},
    "PPO, memory": ("PPO", ORDERS, {"memory": "gru", "frame_stack": 2}),
    "SAC, memory": ("SAC", ORDERS, {"memory": "gru", "sequence_length": 4, "burn_in": 2}),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A reward of 0.9")
@pytest.mark.parametrize(("name", "action", "more"), LEARNERS.values(), ids=LEARNERS)
def test_it_learns_to_fill_the_truck_with_the_last_element(name, action, more):
    def reward(env, order):
        assert order @ np.array(WEIGHTS) <= env.room
        return order @ np.array([0.2, 0.5, 3]) / env.room

    def room(env):
        env.room = float(env.np_random.choice([6, 12, 18]))
        return env.room

    settings = small(name, gamma=0.5, **more)
    agent = tenon.Agent(
        lambda: shop(action, room, reward=reward), settings, budget=Budget(WEIGHTS, "room")
    )
    steps = 8000 if hasattr(settings, "tau") else 80_000 if name == "A2C" else 30_000
    assert agent.learn(steps).evaluate(20).mean > 0.85 * 5


@pytest.mark.parametrize("action", [ORDERS, spaces.Box(0, 8, (3,), int)], ids=["orders", "numbers"])
def test_an_actors_gradient_counts_what_a_choice_takes_from_the_others(action):
    algorithm = tenon.SAC(hidden=(4,), ordinal=isinstance(action, spaces.Box))
    agent = tenon.Agent(shop(action), algorithm, budget=Budget(WEIGHTS, "room"))
    (learner,), worth = learners(agent), np.float32([0.2, 0.5, 3])
    policy, coding = learner.policy, learner.state.critic.coding

    def shown(bias, rows):
        view = View((np.full(rows, 10, "f4"), np.ones((rows, 2), "f4")), None)
        return eqx.tree_at(lambda x: x.actor.torso.output.bias, policy, bias)(view)

    def exact(bias):
        return jnp.exp(shown(bias, len(ALL)).log_prob(np.float32(ALL))) @ (ALL @ worth)

    def estimated(bias, noise):
        own = shown(bias, len(noise))
        return coding.averaged(lambda x: (own.sample(x) @ worth, x), own, noise)[0].mean()

    noise = np.random.default_rng(0).random((20_000, policy.actor.head.noise_size), np.float32)
    expected = jax.jit(jax.grad(exact))(bias := policy.actor.torso.output.bias)
    found = jax.jit(jax.grad(estimated))(bias, noise)
    assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())


def test_a_budget_that_allows_nothing_is_an_error_that_says_so():
    agent = tenon.Agent(shop(), tenon.PPO(), budget=Budget(WEIGHTS, "room"))
    never_none = np.tile(np.arange(27) % 9 > 0, (2, 1))
    with pytest.raises(TenonError, match=r"row 1 .* capacity is 5, and the lightest .* takes 6"):
        drawn(agent, np.array([6, 5]), action_masks=never_none)
    with pytest.raises(TenonError, match=r"Environment 0.*allows no action"):
        tenon.Agent(shop(room=-1.0), tenon.PPO(), budget=Budget(WEIGHTS, "room"))


@pytest.mark.parametrize(
    ("action", "settings", "budget", "message"),
    [
        (ORDERS, tenon.PPO(), Budget([1, 2], 5), r"shape \(3,\)"),
        (ORDERS, tenon.PPO(), Budget(1, "rooms"), "Did you mean room"),
        (ORDERS, tenon.PPO(), Budget(1, "x"), "holds one number"),
        (ORDERS, tenon.PPO(critic_only=["room"]), Budget(1, "room"), "the policy sees no such"),
        (ORDERS, tenon.PPO(), Budget(1, 5, exact=True), "is for continuous actions"),
        (ORDERS, tenon.PPO(), Budget(1, -1), "allows no action"),
        (ORDERS, tenon.RandomPlayer(), Budget(1, 5), "no seat learns"),
        (SHARES, tenon.PPO(), Budget(1, 5, exact=True), "the heaviest action takes 4"),
        (MIXED, tenon.PPO(), Budget({"heats": 1}, 50), "Did you mean heat"),
        (spaces.Box(0, np.inf, (2,)), tenon.PPO(), Budget(1, 5), "both bounds"),
        (spaces.Box(0, 5000, (2,), int), tenon.PPO(), Budget(1, 5), "then rounded"),
        (spaces.MultiDiscrete([9] * 4), tenon.DQN(), Budget(1, 5), "Use PPO or SAC"),
    ],
)
def test_what_cannot_be_kept_is_refused_at_construction(action, settings, budget, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(shop(action), settings, budget=budget)


def test_demonstrations_must_keep_to_it_and_dropping_it_is_said():
    budget, env = Budget(Inventory().weights, "truck"), "tenon/Inventory-v0"
    greedy = tenon.Agent(env, lambda _: np.full(3, 9)).record(1)
    with pytest.raises(TenonError, match="row 0: The action takes 54 of a budget of 27"):
        tenon.Agent(env, tenon.BC(greedy), budget=budget)
    clone = tenon.Agent(env, tenon.BC(tenon.Agent(env, base_stock).record(2)), budget=budget)
    with pytest.warns(TenonWarning, match="kept to a budget"):
        tenon.Agent(env, tenon.PPO(), start_from=clone)


def test_the_flags_and_the_settings_file_keep_it(capsys):
    flags = (
        "--env tenon/Inventory-v0 --alg dqn --warmup-steps 1e6 --env-kwargs products=2 --steps 1"
    )
    assert command(f"train {flags} --budget-weights 1,2 --budget-capacity truck --out a") == 0
    assert command("train --config a/settings.toml --out b --info-metrics overloaded") == 0
    result = tenon.load("b").evaluate(2, deterministic=False)
    assert_array_equal(result.totals["overloaded"], 0)
    assert command("train --out b --resume --budget-weights 1 --budget-capacity 3") == 1
    assert command(f"train {flags} --budget-weights 1,2") == 1
    assert "another budget" in (said := capsys.readouterr().err)
    assert "Set both" in said
