"""No action passes `max_change` or the authority, however the agent is asked for it."""

import warnings
from dataclasses import replace

import equinox as eqx
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tenon.settings.control import Control
from tenon.spaces.actions import ActionSpace
from tenon.spaces.actuators import Actuators
from tenon.spaces.given import ActionReader
from tests.control.plants import PI, TRACKING, Tank, largest_change, proportional
from tests.environments import Factory, Scripted
from tests.exports import Exports, needs_a_compiler
from tests.support import KINDS, learners, quick_only, small, weights

# Learning from such a policy takes large steps.
pytestmark = pytest.mark.filterwarnings("ignore:KL spike", "ignore:Each of the last 10 updates")


def wild(agent, bias=0):
    """Gives the policy large random outputs, so that it asks for the most that it may."""
    (learner,) = learners(agent)
    layer, rng = learner.policy.actor.torso.output, np.random.default_rng(0)
    weight = layer.weight + 5 * rng.standard_normal(layer.weight.shape, np.float32)
    layer = eqx.tree_at(lambda x: (x.weight, x.bias), layer, (weight, layer.bias.at[0].add(bias)))
    learner.policy = eqx.tree_at(lambda x: x.actor.torso.output, learner.policy, layer)
    return agent


def test_no_rounding_takes_an_action_past_a_bound():
    """Drawn ranges, dtypes and bounds, over a million actions in all."""
    rng = np.random.default_rng(0)
    for _ in range(50):
        low = rng.choice([0, -1, 300, -1e4]) * rng.random(2)
        width = np.maximum(np.abs(low), 1) * 10 ** rng.uniform(-1, 2, 2)
        dtype = rng.choice([np.float32, np.float64])
        actions = ActionSpace(spaces.Box(dtype(low), dtype(low + width), dtype=dtype))
        bound = width * 10 ** rng.uniform(-2.5, 0, 2)
        limited = Actuators(ActionReader(actions), Control(max_change=bound), "")
        correcting = Actuators(ActionReader(actions), Control(authority=bound), "")
        rows = rng.uniform(-1, 1, (1000, 2)).astype(np.float32)
        last = limited.positions(rows)
        for _ in range(10):
            before, choice = (
                actions.batch(rows).astype(float),
                np.float32(rng.normal(0, 9, (1000, 2))),
            )
            correction = correcting.corrected(choice, 9 * choice * np.float32(bound))
            corrected, _ = correcting.applied(choice, last, limited.positions(rows) + correction)
            rows, last = limited.applied(choice, last, None)
            for each in (rows, corrected):
                assert (np.abs(actions.batch(each) - before) <= bound).all()


@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO", "DQN"))
def test_training_and_evaluation_keep_to_the_rate_and_explore_gently(name):
    factory = Factory(lambda _: Tank())
    settings = replace(small(name), epsilon="auto") if name == "DQN" else small(name)
    agent = tenon.Agent(factory, settings, max_change=2).learn(1)
    first = [x for env in factory.made for x in env.valves[0:1] if x]
    assert np.mean([np.abs(np.diff(x[:4])).mean() for x in first]) < 0.5
    wild(agent).learn(1024).evaluate(2)
    assert 1.9 < largest_change(x for env in factory.made for x in env.valves) <= 2


@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO", "TD3", "DQN"))
def test_an_untrained_agent_acts_as_its_baseline_and_a_wild_one_stays_within_the_authority(name):
    agent = tenon.Agent(Tank, small(name), baseline=PI(), authority=3)
    assert_allclose(agent.evaluate(3).returns, tenon.Agent(Tank, PI()).evaluate(3).returns, 1e-4)
    corrections = []
    for episode in wild(agent, bias=500).record(3)._episodes:
        rule, seen = PI(), episode.observations
        theirs = [rule({key: x[n] for key, x in seen.items()}) for n in range(len(episode))]
        corrections.append(np.abs(episode.actions - theirs).max())
    assert 2.9 < max(corrections) <= 3


def test_a_baseline_is_called_once_for_each_observation_and_the_learner_sees_its_action():
    settings = small("SAC", warmup_steps=10**6, rollout_steps=7)
    agent = tenon.Agent(Tank, settings, baseline=PI(), authority=3, num_envs=2).learn(1)
    replay = learners(agent)[0].replay
    row, rule = 0, PI()
    for _ in range(41):
        level, target, derived = (x[row] for x in replay.observations)
        assert derived[1] == pytest.approx(rule({"level": level, "target": target})[0], abs=1e-3)
        row += (link := replay._columns["link"][row])
    assert link == 0


@pytest.mark.parametrize("extra", quick_only([0, 1, 2], 0))
def test_act_and_predict_start_from_the_given_position_and_agree(extra):
    others = [{}, {"frame_stack": 3}, {"memory": "gru"}][extra]
    agent = wild(tenon.Agent(Tank, small("PPO", **others), max_change=2, setpoints=TRACKING))
    seen = [{"level": [x], "target": [5]} for x in np.random.default_rng(0).uniform(0, 9, 30)]
    agent.reset(action=[80])
    acted = [agent.act(x)[0] for x in seen]
    assert 1.9 < largest_change([[80, *acted]]) <= 2
    agent.reset(action=[80])
    state = None
    for x, action in zip(seen, acted, strict=True):
        predicted, state = agent.predict(x, state, deterministic=True)
        assert predicted == pytest.approx(action, abs=1e-3)


def test_predict_moves_from_a_position_that_reset_gives_in_the_middle_of_an_episode():
    agent, seen = tenon.Agent(Tank, small("PPO"), max_change=2), {"level": [1], "target": [2]}
    _, state = agent.predict(seen)
    agent.reset(action=[10])
    assert agent.predict(seen, state, deterministic=True)[0] == pytest.approx(10)


def test_predict_without_its_state_warns_that_the_rate_is_not_kept():
    agent, seen = tenon.Agent(Tank, small("PPO"), max_change=2), {"level": [1], "target": [2]}
    agent.predict(seen)
    with pytest.warns(TenonWarning, match="predict got no state"):
        agent.predict(seen)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_the_users_loop_moves_on_from_an_override_and_across_a_days_end(name):
    env = Tank(length=10**6)
    place = tenon.Spaces(env.observation_space, env.action_space)
    agent, (seen, _) = wild(tenon.Agent(place, small(name), max_change=2)), env.reset(seed=0)
    agent.reset(action=[last := 90])
    for step in range(300):
        action = agent.explore(seen)
        assert abs(action[0] - last) <= 2
        applied = np.float32([10]) if step % 50 == 25 else action
        (seen, reward, *_), last = env.step(applied), applied[0]
        agent.observe(seen, reward, truncated=step % 40 == 39, action=applied)
        if step == 150:
            agent.save("agent.tenon")
            agent = tenon.load("agent.tenon")


def test_no_order_of_calls_lets_an_action_jump():
    """Drawn sequences of acting, exploring, overrides, failures, episodes' ends and restarts."""
    rng, env = np.random.default_rng(0), Tank()
    place = tenon.Spaces(env.observation_space, env.action_space)
    agent = wild(tenon.Agent(place, small("SAC", warmup_steps=10**6), max_change=2))
    agent.reset(action=[last := 90.0])

    def reading():
        return {"level": rng.uniform(3, 7, 1), "target": [5]}

    for event in rng.choice(["act", "step", "end", "trip", "nan", "reset", "load", "ask"], 300):
        if event == "ask":
            agent.predict([reading()] * 2, episode_start=True)
        elif event == "load":
            agent.save("agent.tenon")
            agent = tenon.load("agent.tenon")
        elif event == "reset":
            agent.reset(action=[last := rng.uniform(0, 100)])
        else:
            with warnings.catch_warnings(action="ignore", category=TenonWarning):
                (action,) = (agent.act if event == "act" else agent.explore)(reading())
            assert abs(action - last) <= 2
            last = rng.uniform(0, 100) if event in ("trip", "nan") else action
        if event == "nan":
            with pytest.raises(TenonError):
                agent.observe({"level": [np.nan], "target": [5]}, 0, action=[last])
        elif event in ("step", "end", "trip"):
            agent.observe(reading(), 0, event == "trip", event == "end", action=[last])


class Bumpless(PI):
    def reset(self, action=None):
        self.integral = 50.0 if action is None else action


def test_a_rule_whose_reset_takes_the_action_starts_from_the_present_position():
    agent, at_rest = (
        tenon.Agent(Tank, small("PPO"), baseline=Bumpless(), authority=3),
        {"level": np.float32([7]), "target": np.float32([7])},
    )
    assert agent.act(at_rest) == 50
    agent.reset(action=[70])
    assert agent.act(at_rest) == pytest.approx(70)
    for position in (20, 90):
        agent.reset(action=[position])
        assert agent.explore(at_rest) == pytest.approx(position, abs=0.5)
        agent.observe(at_rest, 0)


def test_the_users_own_object_is_left_alone():
    (rule := PI()).integral = 7
    tenon.Agent(Tank, small("PPO"), baseline=rule, authority=3).learn(1).evaluate(1)
    assert rule.integral == 7


def test_a_correction_at_its_bound_stays_there_when_the_authority_is_widened():
    settings, seen = small("TD3", warmup_steps=10**6), {"level": [4], "target": [5]}
    agent = tenon.Agent(Tank, settings, baseline=lambda _: [40], authority=2).learn(1)
    wild(agent, bias=500).save("agent.tenon")
    changes = {"settings": {"authority": 8}, "parts": {"baseline": lambda _: [40]}}
    wider = tenon.load("agent.tenon", **changes)
    assert [wider.act(seen)[0] for _ in range(30)][-1] == pytest.approx(42, abs=0.2)
    assert not np.asarray(learners(wider)[0].additions[0]._first.torso.output.weight).any()
    with pytest.raises(TenonError, match="can't add or remove one"):
        tenon.load("agent.tenon", settings={"authority": None})


def test_a_rule_that_hides_its_state_is_refused_in_parallel_environments():
    rule = PI()
    agent = tenon.Agent(Tank, small("PPO"), baseline=lambda x: rule(x), authority=3)
    with pytest.raises(TenonError, match="parallel environments would share"):
        agent.learn(1)


def test_the_limits_of_a_dict_go_by_name():
    space = spaces.Dict({"steam": spaces.Box(1, 6, (1,)), "fan": spaces.Box(300, 1500, (2,))})
    env = Scripted(action_space=space, length=999)
    with pytest.raises(TenonError, match=r"Give a mapping.*fan\[0\], fan\[1\], steam"):
        tenon.Agent(env, small("PPO"), max_change=[0.1, 20, 20])
    with pytest.raises(TenonError, match="needs a number for just these"):
        tenon.Agent(env, small("PPO"), max_change={"steam": 0.1})
    tenon.Agent(env, small("PPO"), max_change={"steam": 0.1, "fan": [20, 5]}).save("agent.tenon")
    wild(tenon.load("agent.tenon", env=env)).learn(1)
    changes = np.abs(np.diff([[*x["steam"], *x["fan"]] for x in env.actions], axis=0)).max(0)
    assert changes == pytest.approx([0.1, 20, 5], rel=1e-3)


def test_a_rule_runs_on_across_a_days_end_in_the_users_loop():
    env, rule = Tank(length=10**6), PI()
    place = tenon.Spaces(env.observation_space, env.action_space)
    agent = tenon.Agent(place, small("TD3"), baseline=PI(), authority=0.01)
    seen, _ = env.reset(seed=0)
    for step in range(60):
        action = agent.explore(seen)
        assert action == pytest.approx(rule(seen), abs=0.011)
        seen, reward, *_ = env.step(action)
        agent.observe(seen, reward, truncated=step % 20 == 19)


@pytest.mark.parametrize("ending", ["an observation", None])
def test_a_correction_follows_the_choice_with_a_lag_and_replay_holds_that_choice(ending):
    place = tenon.Spaces(Tank().observation_space, Tank().action_space)
    settings = small("SAC", warmup_steps=10**6, rollout_steps=4)
    agent = tenon.Agent(place, settings, baseline=lambda _: [40], authority=8)
    (learner,), seen, actions = learners(agent), {"level": [4], "target": [5]}, []
    bias = learner.policy.actor.torso.output.bias.at[0].set(20)
    learner.policy = eqx.tree_at(lambda x: x.actor.torso.output.bias, learner.policy, bias)
    for step in range(4):
        actions.append(agent.explore(seen)[0])
        agent.observe(ending and seen if step == 3 else seen, 0, terminated=step == 3)
    assert actions == pytest.approx(40 + 8 * (1 - 0.75 ** np.arange(1, 5)), abs=1e-3)
    assert_allclose(learner.replay._columns["action"][:4], 1, atol=1e-4)


def test_a_compiled_rollout_keeps_to_the_rate_and_stores_the_move():
    settings = small("SAC", warmup_steps=10**6)
    agent = wild(tenon.Agent("tenon/JaxPendulum-v0", settings, max_change=0.3)).learn(1)
    replay = learners(agent)[0].replay
    step = next(replay.steps(np.arange(64), settings.span, 1))
    moves = step.next_view.observation[-1] - step.view.observation[-1]
    assert 0.29 < np.abs(moves).max() <= 0.3
    assert_allclose(moves, 0.3 * step.action, atol=1e-4)


def test_choices_beside_a_limited_element_keep_their_mask():
    space = spaces.Dict(mode=spaces.Discrete(3), valve=spaces.Box(0, 10, (2,)))
    env = Scripted(action_space=space, length=999, info=lambda _: {"action_mask": [0, 1, 1]})
    wild(tenon.Agent(env, small("PPO"), max_change=[0.5, 2])).learn(256)
    changes = np.abs(np.diff([x["valve"] for x in env.actions], axis=0)).max(0)
    assert (changes <= [0.5, 2]).all()
    assert (changes > [0.4, 1.5]).all()
    assert {int(x["mode"]) for x in env.actions} <= {1, 2}


@pytest.mark.parametrize("name", quick_only(["PPO", "SAC"], "PPO"))
def test_resuming_is_exact(name):
    control = {"max_change": 5, "setpoints": TRACKING, "baseline": proportional, "authority": 9}
    for given in (control, dict([*control.items()][:2])):
        agent = tenon.Agent(Tank, small(name), **given).learn(1100)
        agent.save("agent.tenon")
        parts = {"baseline": proportional} if "baseline" in given else None
        resumed = tenon.load("agent.tenon", env=Tank, parts=parts)
        assert_array_equal(weights(resumed.learn(512)), weights(agent.learn(512)))


def test_a_loaded_agent_asks_for_its_rule_and_says_if_that_loses_its_state():
    tenon.Agent(Tank, small("PPO"), baseline=PI(), authority=3).learn(1).save("agent.tenon")
    with pytest.raises(TenonError, match=r"parts={'baseline': rule}"):
        tenon.load("agent.tenon").act({"level": [1], "target": [2]})
    with pytest.warns(TenonWarning, match="reset in the middle of an episode"):
        tenon.load("agent.tenon", env=Tank, parts={"baseline": PI()}).learn(1)


@pytest.mark.parametrize("how", ["load", "start_from"])
def test_a_wider_authority_keeps_the_corrections_that_were_learnt(how):
    settings = small("PPO", learning_rate=1e-3, handover_steps=None)
    agent = tenon.Agent(Tank, settings, baseline=proportional, authority=3).learn(512)
    agent.save("agent.tenon")
    if how == "load":
        changes = {"settings": {"authority": 12}, "parts": {"baseline": proportional}}
        wider = tenon.load("agent.tenon", env=Tank, **changes)
    else:
        wider = tenon.Agent(Tank, settings, start_from=agent, authority=12)
    seen = {"level": np.float32([4]), "target": np.float32([5])}
    before, after = (x.act(seen) - proportional(seen) for x in (agent, wider))
    assert abs(before) > 0.002
    assert after == pytest.approx(before, rel=0.01)
    wild(wider)
    assert 11 < max(abs(wider.act(seen) - proportional(seen)) for _ in range(30)) <= 12


def test_a_wider_authority_keeps_the_meaning_of_the_stored_steps():
    settings = small("SAC", warmup_steps=10**6)
    agent = tenon.Agent(Tank, settings, baseline=proportional, authority=3).learn(1)
    agent.save("agent.tenon")
    wider = tenon.load("agent.tenon", settings={"authority": 6})
    old, new = (learners(x)[0].replay._columns["action"][:200] for x in (agent, wider))
    assert_allclose(6 * new, 3 * old)


def test_start_from_keeps_the_limit_and_cannot_add_one_without_a_simulator():
    limited = tenon.Agent(Tank, small("PPO"), max_change=2)
    follower = wild(tenon.Agent(env := Tank(), small("PPO"), start_from=limited))
    follower.learn(1)
    assert largest_change(env.valves) <= 2
    place = tenon.Spaces(env.observation_space, env.action_space)
    with pytest.raises(TenonError, match="outputs mean something else"):
        tenon.Agent(place, small("PPO"), start_from=tenon.Agent(Tank, small("PPO")), max_change=2)


@needs_a_compiler
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_both_exports_keep_to_the_bounds_and_start_without_a_bump(dtype):
    control = {"max_change": 2, "setpoints": TRACKING, "baseline": proportional, "authority": 5}
    agent = tenon.Agent(Tank, small("PPO"), env_kwargs={"dtype": dtype}, **control).learn(1024)
    exports, rng = Exports(wild(agent)), np.random.default_rng(0)
    for run in (exports.onnx, exports.c):
        state = np.zeros((500, *exports.inputs["state"]), np.float32)
        last = advice = np.float32(rng.uniform(45, 55, (500, 1)))
        state[:, :1], state[:, 1] = last, 1
        readings = {
            f"observation/{x}": rng.uniform(3, 7, (500, 1)).astype(dtype)
            for x in ("level", "target")
        }
        for _ in range(10):
            out = run(readings | {"baseline": advice, "state": state})
            assert np.abs(out["action"].astype(float) - last).max() <= 2
            assert np.abs(out["action"].astype(float) - advice).max() <= 5
            last, state = out["action"], out["next_state"]
        assert np.abs(last - advice).max() > 3
        state = np.hstack([0 * last + 900, state[:, 1:]])
        assert (run(readings | {"baseline": advice, "state": state})["status"] == 2).all()


REFUSED = {
    "choices": ("CartPole-v1", {"max_change": 1}, "max_change needs continuous actions"),
    "too many": (Tank, {"max_change": [1, 2]}, "2 numbers, and the action has 1"),
    "zero": (Tank, {"max_change": 0}, "above 0"),
    "tiny": (Tank, {"max_change": 1e-6}, "too small"),
    "no authority": (Tank, {"baseline": PI()}, "baseline needs authority"),
    "no rule": (Tank, {"authority": 1}, "there is none"),
    "a class": (Tank, {"baseline": PI, "authority": 1}, r"PI\(\) rather than PI"),
    "a typo": (Tank, {"max_change": 1, "setpoints": {"levl": "target"}}, "Did you mean.*level"),
    "positions": (Tank, {"setpoints": TRACKING}, "Pass max_change or baseline too"),
    "a budget": (Tank, {"max_change": 1, "budget": tenon.Budget(1, 50)}, "budget can't go with"),
}


@pytest.mark.parametrize(("env", "given", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_work_is_refused_at_construction(env, given, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(env, small("PPO"), **given)
