"""That a narrow log keeps a learner near its controller, and that data is never met at random."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from benchmarks import reactor
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.linear_rule import LinearRule
from tenon.datasets.variation import Sample, frames_of_a_linear_rule, variation_of
from tenon.distributions.basic import Gaussian, Product
from tenon.learners.handover import _beyond_the_leeway, widened
from tenon.replay.trajectory import View
from tenon.settings.declaring import to_plain
from tenon.tasks.reactor import PI, Reactor
from tests.studies.test_older_defaults import configs
from tests.support import command, history, learners, quick_only, weights

pytestmark = pytest.mark.filterwarnings("ignore:The logged actions hardly vary|The critics expect")

SMALL = {"hidden": (32, 32), "batch_size": 32}
SEEN = Box(-1, 1, (1,))
CHECK = "check --data plant.csv --reward temperature --observations"


def ruled(rule, steps=1000):
    """A log of a rule on random observations."""
    seen = np.random.default_rng(0).uniform(-1, 1, (steps + 1, 1)).astype(np.float32)
    series = {"observations": seen, "actions": rule(seen[:-1]), "rewards": seen[1:, 0]}
    return Demonstrations([series | {"terminated": False}])


def bent(seen):
    return 0.5 * np.abs(seen) + 0.3


def sample_of(seen, actions):
    rows = np.arange(len(actions))
    return Sample.of(View((seen,), None), actions.reshape(len(rows), -1), rows == 0, rows)


def test_check_takes_forty_open_loop_steps_for_varied_data(capsys):
    env, rows = reactor.Columns(Reactor(24 * 7), reactor.READINGS), []
    env.reset(seed=0)
    for position in np.repeat(np.random.default_rng(0).uniform(40, 70, 40), 240):
        rows.append(env.row | {"position": position})
        env.step([position])
    reactor.pd.DataFrame(rows).to_csv("plant.csv", index=False)
    for columns in ("temperature feed", "temperature feed valve"):
        assert command(f"{CHECK} {columns} --actions position") == 0
        said = capsys.readouterr().out
        assert "hardly vary" not in said
        assert int(said.split("'position': ")[-1].split("%")[0]) > 50


@pytest.mark.parametrize("action", ["position", "move"])
@pytest.mark.parametrize("columns", ["raw", "derived"])
def test_check_warns_of_a_pis_log_whatever_its_columns(columns, action, capsys):
    reactor.log_table(0, 2).to_csv("plant.csv", index=False)
    assert command(f"{CHECK} {' '.join(reactor.COLUMNS[columns])} --actions {action}") == 0
    said = capsys.readouterr().out
    assert f"'{action}': 0%" in said
    assert "warning: The logged actions hardly vary" in said


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(noise=st.floats(0.002, 0.2), gain=st.floats(-0.3, 0.3), unit=st.sampled_from([1e-3, 1, 1e4]))
def test_the_measured_variation_is_the_noise_that_was_added(noise, gain, unit):
    seen, added = np.random.default_rng(0).standard_normal((2, 1500, 1))
    (error,) = variation_of(sample_of(unit * (seen + 50), gain * seen + noise * added)).errors
    assert 0.7 * noise < error < 1.1 * noise


def test_a_smooth_rule_that_needs_no_history_is_given_none():
    """Two observations would give its last action away, and a clone could just repeat that."""
    seen = np.sin(np.arange(3000)[:, None] * [0.011, 0.017])
    action = 0.8 * np.tanh(4 * seen[:, :1] * seen[:, 1:])
    assert frames_of_a_linear_rule(sample_of(seen, action)) is None
    assert frames_of_a_linear_rule(sample_of(np.hstack([seen, np.roll(action, 1)]), action)) != 2


def test_a_constant_element_doesnt_hide_a_linear_rule():
    seen = np.random.default_rng(0).uniform(-1, 1, (500, 1))
    assert frames_of_a_linear_rule(sample_of(seen, np.hstack([seen / 2, 0 * seen + 0.3]))) == 1


def test_a_rule_is_found_with_its_rate_limit():
    last, error = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 500, 1))
    rule = LinearRule.fitted(np.hstack([last, error]), last + (0.4 * error).clip(-0.1, 0.1), last)
    assert_allclose(rule(np.array([[0.2, 0.1], [0.2, -3], [0.95, 1]])), [[0.24], [0.1], [1]], 1e-4)


@pytest.mark.parametrize(
    ("noise", "leeway"), [(0, 0.001), (0.0125, 0.1), (0.3, None)], ids=["none", "some", "much"]
)
def test_the_leeway_follows_how_much_the_actions_varied(noise, leeway):
    added = noise * np.random.default_rng(1).standard_normal((1000, 1))
    log = ruled(lambda seen: (0.2 * seen + added).clip(-1, 1))
    found = tenon.Agent(tenon.Spaces(SEEN, SEEN), tenon.TD3(data=log, **SMALL)).algorithm.leeway
    assert found == (leeway and pytest.approx(leeway, rel=0.15))


def test_the_leeway_grows_by_the_same_factor_in_each_step():
    assert_allclose([widened(0.01, x, 100) for x in (0, 250, 500, 900)], [0.01, 0.1, 1, 1])


def test_the_hold_counts_distance_and_spread_in_units_of_the_allowed_noise():
    first, later = (
        Product((Gaussian(np.float32([[mean]]), np.log(np.float32([[spread]]))),))
        for mean, spread in ((0.2, 1e-6), (0.21, 0.03))
    )
    # A scale of 0.1 allows noise of 0.01: (1² / 0.1 + 3²) / 2.
    assert _beyond_the_leeway(first, later, 0.1) == pytest.approx(9.5, rel=1e-4)


def test_offline_td3_copies_the_pi_and_reports_no_value_that_the_log_cant_support():
    log, spaces = reactor.log_and_spaces("raw", "move", 0, days=2)
    agent = tenon.Agent(spaces, tenon.TD3(data=log, hidden=(32, 32)))
    with pytest.warns(TenonWarning, match="The critics expect .* no sign of a better policy"):
        (metrics,) = history(agent, 1)
    assert "held_out_value" not in metrics
    assert "held_out_return" in metrics
    own, pi = (reactor.trial("raw", "move", 1, 0, act)[0, 0] for act in (agent.act, None))
    assert own < 1.2 * pi


@pytest.mark.parametrize("name", quick_only(["SAC", "TD3", "DQN"], "SAC", "DQN"))
def test_the_first_actions_in_the_users_loop_are_near_the_logged_ones(name):
    rule = (lambda seen: (seen[..., 0] > 0) * 3) if name == "DQN" else bent
    spaces = tenon.Spaces(SEEN, Discrete(5) if name == "DQN" else SEEN)
    seen, actions = np.linspace(-1, 1, 25, dtype=np.float32)[:, None], []
    with tenon.Agent(spaces, getattr(tenon, name)(data=ruled(rule), **SMALL)) as agent:
        for each in seen:
            actions.append(agent.explore(each))
            agent.observe(each, 0.0, False, True)
    misses = np.abs(np.ravel(actions) - rule(seen).ravel())
    assert (misses < 0.05).mean() >= 0.8


class Watched(gymnasium.Env):
    """Notes how far each action is from the logged rule's."""

    observation_space = action_space = SEEN

    def __init__(self):
        self.misses = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        self.misses.append(abs(action - bent(self.seen))[0])
        return self.reset()[0], 0.0, False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_the_first_actions_in_a_simulator_are_too(name):
    algorithm = getattr(tenon, name)(data=ruled(bent), pretrain_updates=32, **SMALL)
    tenon.Agent(env := Watched(), algorithm).learn(1)
    assert np.mean(env.misses) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("offline", [0, 1])
def test_a_checkpoint_from_before_the_first_action_plays_on_exactly(offline):
    algorithm = tenon.TD3(data=ruled(lambda seen: 0.4 * seen), pretrain_updates=32, **SMALL)
    unbroken = tenon.Agent(tenon.Spaces(SEEN, SEEN), algorithm).learn(offline)
    unbroken.save("agent.tenon")
    for agent in (unbroken, broken := tenon.load("agent.tenon")):
        for seen in np.linspace(-1, 1, 70, dtype=np.float32)[:, None]:
            assert agent.explore(seen) == pytest.approx(0.4 * seen, abs=0.02)
            agent.observe(seen, 1.0, False, True)
    assert_array_equal(weights(broken), weights(unbroken))


@pytest.mark.parametrize("name", quick_only(["PPO", "SAC", "SAC with data", "TD3", "DQN"], "PPO"))
def test_any_algorithm_starts_from_a_policy_with_a_linear_prior(name):
    log, spaces = ruled(lambda seen: (2 * seen).clip(-1, 1)), tenon.Spaces(SEEN, SEEN)
    first = tenon.Agent(spaces, tenon.BC(log)).learn(1)
    assert first.algorithm.linear_prior
    algorithm = tenon.SAC(data=log) if "data" in name else getattr(tenon, name)()
    agent = tenon.Agent(spaces, algorithm, start_from=first)
    assert getattr(agent.algorithm, "linear_prior", False) == ("data" in name)
    for seen in np.float32([[-0.9], [-0.2], [0.3], [0.8]]):
        assert first.act(seen) == pytest.approx((2 * seen).clip(-1, 1), abs=0.01)
        assert agent.act(seen) == pytest.approx(first.act(seen), abs=0.1 if name == "DQN" else 1e-5)


@pytest.mark.slow
def test_a_recorded_pi_is_learnt_from_in_its_simulator_and_exported():
    task = {"env_kwargs": {"hours": 8}}
    pi = tenon.Agent("tenon/Reactor-v0", PI(), **task)
    algorithm = tenon.SAC(data=pi.record(10), pretrain_updates=32, **SMALL)
    agent = tenon.Agent("tenon/Reactor-v0", algorithm, **task).learn(1)
    assert agent.algorithm.frame_stack == 2
    assert agent.evaluate(2, seed=1).mean == pytest.approx(pi.evaluate(2, seed=1).mean, rel=0.1)
    agent.save("agent.tenon")
    assert command("export agent.tenon --out policy.onnx") == 0


def test_another_controllers_log_replaces_a_clones_prior():
    tenon.Agent(tenon.Spaces(SEEN, SEEN), tenon.BC(ruled(lambda x: 0.4 * x))).save("clone.tenon")
    changes = {"demonstrations": ruled(lambda x: -0.7 * x)}
    agent = tenon.load("clone.tenon", settings=changes).learn(1)
    assert agent.act([1.0]) == pytest.approx(-0.7, abs=0.01)


def test_a_pi_whose_valve_isnt_observed_is_warned_of():
    log, spaces = reactor.log_and_spaces("no-valve", "position", 0, days=2)
    with pytest.warns(TenonWarning, match="Add the actuator's present position"):
        tenon.Agent(spaces, tenon.BC(log))


def test_the_users_own_settings_win():
    log, spaces = ruled(lambda seen: 0.4 * seen), tenon.Spaces(SEEN, SEEN)
    assert not tenon.Agent(spaces, tenon.BC(log, activation="tanh")).algorithm.linear_prior
    assert tenon.Agent(spaces, tenon.TD3(data=log, cloning_weight=1)).algorithm.leeway is None
    plain = tenon.Agent(spaces, tenon.SAC(data=log, handover_steps=None)).algorithm
    assert (plain.warmup_steps, plain.leeway, plain.linear_prior) == (1000, None, False)
    with pytest.raises(TenonError, match="linear_prior needs activation='relu'"):
        tenon.Agent(spaces, tenon.BC(log, activation="tanh", linear_prior=True))
    with pytest.raises(TenonError, match="linear_prior needs data"):
        tenon.Agent(spaces, tenon.SAC(linear_prior=True))


def test_episodes_with_no_end_flags_are_truncated_where_there_is_no_simulator():
    episodes = [
        {"observations": np.zeros((n + 1, 1)), "actions": np.zeros((n, 1)), "rewards": np.ones(n)}
        for n in (5, 9, 7, 9)
    ]
    with pytest.warns(TenonWarning, match="4 were truncated and 0 terminated"):
        agent = tenon.Agent(tenon.Spaces(SEEN, SEEN), tenon.IQL(Demonstrations(episodes)))
    assert not learners(agent)[0].data.log.terminated.any()


def test_an_older_study_keeps_the_defaults_that_ignored_its_log():
    ruled(lambda seen: 0.4 * seen).save("log.npz")
    spaces, config = tenon.Spaces(SEEN, SEEN), {"data": "log.npz"}
    tenon.Agent(spaces, tenon.SAC(**config, handover_steps=None)).save("run.tenon")

    def today(config):
        return {"": to_plain(tenon.Agent(spaces, tenon.SAC(**config)).algorithm)}

    (config,) = configs("run.tenon", config, {}, today)
    kept = tenon.Agent(spaces, tenon.SAC(**config)).algorithm
    assert (kept.warmup_steps, kept.handover_steps, kept.linear_prior) == (1000, None, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [("TD3", "derived", "move"), ("IQL", "raw", "position"), ("BC", "raw", "move")], ids=str
)
def test_the_defaults_learn_the_reactors_pi_from_its_log(case):
    own, pi = reactor.offline(*case, seed=0, samples=1e5, days=10)
    assert own[0, 0] < 1.2 * pi[0, 0]


@pytest.mark.slow
def test_two_days_of_exploring_stay_near_the_reactors_pi():
    own, pi = reactor.explore("SAC", "raw", "position", seed=0, samples=0, days=10)
    assert (own[:, 0] < 1.3 * pi[:, 0]).all()


@pytest.mark.parametrize("out", quick_only(["policy.c", "policy.onnx"], "policy.onnx"))
def test_a_policy_with_a_linear_prior_is_exported_with_it(out):
    agent = tenon.Agent(tenon.Spaces(SEEN, SEEN), tenon.BC(ruled(lambda x: 0.4 * x))).learn(1)
    agent.save("agent.tenon")
    assert agent.algorithm.linear_prior
    # The command holds the file against `act`.
    assert command(f"export agent.tenon --out {out}") == 0


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
def test_a_pi_needs_two_observations_though_its_output_has_noise(noise):
    rng, rows = np.random.default_rng(0), []
    level = setpoint = valve = last_error = 0.0
    for step in range(4000):
        setpoint = rng.uniform(-0.3, 0.3) if step % 100 == 0 else setpoint
        error = setpoint - level
        action = np.clip(
            valve + 2 * (error - last_error) + 0.25 * error + rng.normal(0, noise), -1, 1
        )
        rows.append([level, setpoint, valve, action])
        level, valve, last_error = (
            0.96 * level + 0.08 * action + rng.normal(0, 0.003),
            action,
            error,
        )
    seen, actions = np.hsplit(np.array(rows), [3])
    assert frames_of_a_linear_rule(sample_of(seen, actions)) == 2
