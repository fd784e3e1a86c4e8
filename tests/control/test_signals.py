"""The derived inputs, `action_change`, familiarity, and what `compare` and the commands show."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon
from tenon import TenonWarning
from tenon.datasets.demonstrations.fitting import log_of
from tenon.spaces.familiarity import Experience
from tests.control.plants import PI, TRACKING, Tank, proportional
from tests.control.test_bounds import wild
from tests.environments import Scripted
from tests.exports import Exports, needs_a_compiler
from tests.grid import Flat
from tests.support import command, history, learners, quick_only, small

CONTROLS = {
    "a rate": {"max_change": 9},
    "tracking": {"max_change": 9, "setpoints": TRACKING},
    "a baseline": {"baseline": PI(), "authority": 9, "setpoints": TRACKING},
}


def test_the_derived_inputs_are_those_worked_out_by_hand():
    settings = small("SAC", warmup_steps=10**6, rollout_steps=3)
    agent = tenon.Agent(env := Tank(), settings, **CONTROLS["tracking"]).learn(1)
    level, target, derived = (x[:3] for x in learners(agent)[0].replay.observations)
    now = np.hstack([level, target, [[50], *np.array(env.valves[0])[:2, None]]])
    trends = [
        now[2] - (now[0] * (1 - 1 / n) ** 2 + now[1] * (1 - 1 / n) / n + now[2] / n)
        for n in (2, 8, 32)
    ]
    assert_allclose(derived[2], [now[2, 2], *(level - target)[2], *np.ravel(trends)], atol=1e-4)


@pytest.mark.parametrize("frames", [None, 2])
@pytest.mark.parametrize("control", CONTROLS.values(), ids=CONTROLS)
def test_a_log_of_its_own_steps_is_converted_to_what_it_stored(control, frames):
    settings = small("SAC", warmup_steps=10**6, frame_stack=frames, stacked_frames=False)
    env = Tank(length=30)
    agent = tenon.Agent(tenon.Spaces(env.observation_space, env.action_space), settings, **control)
    agent.reset(action=[50] if "max_change" in control else None)
    seen, actions = [env.reset(seed=0)[0]], []
    for step in range(32):
        # A log can't show where the first action came from, so it takes that one for no move.
        action = agent.explore(seen[-1])
        actions.append(np.float32([50]) if not step and "max_change" in control else action)
        seen.append(env.step(actions[-1])[0])
        agent.observe(seen[-1], 0.0, action=actions[-1])
    episode = {"observations": seen, "actions": actions, "rewards": [0] * 32, "terminated": False}
    (learner,) = learners(agent)
    log = log_of(tenon.Demonstrations([episode]), learner.interface, None)
    assert_allclose(log.view.observation[-1], learner.replay.observations[-1][:33], atol=1e-3)
    assert_allclose(log.action[:32], learner.replay._columns["action"][:32], atol=1e-4)


def test_a_log_that_moves_faster_than_the_limit_is_warned_of():
    log = tenon.Agent(Tank, tenon.RandomPlayer()).record(3)
    with pytest.warns(TenonWarning, match="change by more than max_change"):
        tenon.Agent(Tank, tenon.BC(log), max_change=1).learn(1)


@pytest.mark.slow
def test_a_pi_whose_valve_is_not_observed_can_be_cloned_once_the_policy_sees_its_last_action():
    rule = tenon.Agent(Tank, PI())
    clone = tenon.Agent(Tank, tenon.BC(rule.record(100)), max_change=9, setpoints=TRACKING)
    assert clone.learn(200_000).evaluate(30).mean > 1.05 * rule.evaluate(30).mean


@pytest.mark.parametrize(
    "others",
    quick_only(
        {"plain": {}, "all": {"frame_stack": 2, "memory": "gru", "encoder": Flat}}, "plain", "all"
    ),
)
def test_any_policy_rests_on_its_setpoint_whatever_the_level(others):
    agent = wild(tenon.Agent(Tank, small("SAC", **others), **CONTROLS["tracking"]))
    for level, valve in ((2, 20), (9, 71)):
        agent.reset(action=[valve])
        at_rest = [agent.act({"level": [level], "target": [level]})[0] for _ in range(5)]
        assert at_rest == pytest.approx([valve] * 5, abs=1e-3)
        assert abs(agent.act({"level": [level + 1], "target": [level]})[0] - valve) > 0.1


@pytest.mark.parametrize("info", [False, True])
def test_action_change_is_the_sum_of_absolute_changes_unless_info_has_it(info):
    env = Tank(info=info)
    totals = tenon.Agent(Tank, PI()).evaluate(2, env=env).totals["action_change"]
    expected = [np.abs(np.diff(x)).sum() for x in env.valves if x][-2:]
    assert totals == pytest.approx([80, 80] if info else expected, rel=1e-4)

    agent = tenon.Agent(env := Tank(info=info), small("PPO", limits={"action_change": 1}))
    reported = history(agent, 320)[-1]
    expected = np.mean([np.abs(np.diff(x)).sum() for x in env.valves if len(x) == 40])
    assert reported["total/action_change"] == pytest.approx(80 if info else expected, rel=1e-4)
    assert reported["multiplier/action_change"] > 0


def test_a_key_that_info_has_only_at_some_steps_still_wins():
    def info(env):
        return {"action_change": 1.0} if env.time in (1, 300) else {}

    env = Scripted(action_space=Tank().action_space, length=300, info=info)
    agent = tenon.Agent(env, small("SAC", limits={"action_change": 9}, warmup_steps=10**6))
    assert history(agent, 1024)[-1]["total/action_change"] == 2


def test_action_change_is_a_limit_in_a_jax_environment_and_absent_for_choices():
    agent = tenon.Agent("tenon/JaxPendulum-v0", small("PPO", limits={"action_change": 1}))
    assert history(agent, 1700)[-1]["total/action_change"] > 50
    assert tenon.Agent(Scripted, tenon.RandomPlayer()).evaluate(1).totals == {}


def test_a_record_knows_ranges_and_combinations_and_ignores_a_glitch():
    rng, experience = np.random.default_rng(0), Experience(3, 0)

    def drawn(count):
        flow = rng.uniform(20, 80, count)
        return np.float32([flow, 2 * flow + rng.normal(0, 1, count), rng.normal(45, 2, count)]).T

    for rows in (np.float32([[-9999, 100, 45]] * 20), *(drawn(1000) for _ in range(100))):
        picked, ranks = experience.picks(len(rows))
        experience.add(rows[picked], ranks)
    assert len(experience.snapshot(False)["sample"][0]) <= 8192
    assert experience.snapshot(True)["sample"] is None
    assert experience.record.is_familiar(drawn(100_000)).mean() > 0.999
    faults = np.float32([[50, 100, 0], [-9999, 100, 45], [50, 1000, 45], [30, 150, 45]])
    assert not experience.record.is_familiar(faults).any()
    assert experience.record.is_in_range(faults[-1:]).all()


def test_a_dead_sensor_in_training_does_not_make_zero_familiar_and_a_zero_at_each_start_does():
    rows, experience = np.random.default_rng(0).normal(10, 1, (4000, 1)), Experience(1, 0)
    rows[900:1000] = 0
    experience.add(np.float32(rows), experience.picks(4000)[1])
    assert experience.record.is_familiar(np.float32([[0], [3], [9]])).tolist() == [0, 0, 1]
    rows[900:1000], experience = 10, Experience(1, 0)
    rows[::50] = 0
    experience.add(np.float32(rows), experience.picks(4000)[1])
    assert experience.record.is_familiar(np.float32([[0]])).all()


def test_act_warns_once_of_an_unfamiliar_observation_also_after_loading():
    tenon.Agent(Tank, small("PPO")).learn(1024).save("agent.tenon", policy_only=True)
    agent = tenon.load("agent.tenon")
    usual, broken = {"level": [5], "target": [5]}, {"level": [-9999], "target": [5]}
    assert (agent.inspect(usual)["familiar"], agent.inspect(broken)["familiar"]) == (True, False)
    agent.act(usual)
    with pytest.warns(TenonWarning, match=r"observation\['level'\] is -9999, and was from"):
        agent.act(broken)
    agent.act(broken)


@needs_a_compiler
def test_the_baseline_acts_alone_on_an_unfamiliar_observation_but_not_in_training():
    agent = tenon.Agent(Tank, small("PPO"), baseline=lambda _: [40], authority=5).learn(1024)
    exports, broken = Exports(wild(agent)), {"level": [50.0], "target": [5.0]}
    with pytest.warns(TenonWarning, match="The baseline acts alone"):
        assert agent.act(broken) == pytest.approx(40)
    assert abs(agent.explore(broken) - 40) > 0.5
    given = {"observation/level": [[4], [50], [4]], "observation/target": [[5]] * 3}
    given |= {"baseline": [[40], [40], [np.nan]], "state": np.zeros((3, *exports.inputs["state"]))}
    for run in (exports.onnx, exports.c):
        out = run({name: np.float32(x) for name, x in given.items()})
        assert out["status"].tolist() == [0, 1, 2]
        assert (np.abs(out["action"][:2, 0] - 40) > 1e-3).tolist() == [True, False]


def test_compare_adds_the_baseline_and_changes_the_environments_arguments():
    agent = tenon.Agent(Tank, small("PPO"), baseline=PI(), authority=3)
    result = tenon.compare({"new": agent}, episodes=2, env_kwargs={"length": 7})
    assert list(result.evaluations) == ["baseline", "new"]
    assert result.evaluations["new"][0].lengths == [7, 7]
    assert result.difference("new", "baseline", "action_change").mean == pytest.approx(0, abs=1e-3)


@pytest.mark.slow
def test_the_commands_train_resume_widen_compare_plot_and_export(capsys):
    rule, env = "tenon.tasks.reactor:PI", "--env tenon/Reactor-v0 --env-kwargs hours=1"
    control = f"--max-change 5 --setpoints temperature=setpoint --baseline {rule}"
    line = f"train {env} {control} --hidden 8 --rollout-steps 15 --out run --quiet"
    assert command(f"{line} --authority 1 --steps 960") == 0
    assert command(f"{line} --authority 2 --steps 1080 --resume") == 0
    assert "authority = 2.0" in Path("run/settings.toml").read_text()
    assert command(f"{line} --max-change 4 --steps 1200 --resume") == 1
    assert command(f"compare run --part baseline={rule} --episodes 2 --env-kwargs gain=1.3") == 0
    assert "less baseline" in capsys.readouterr().out
    assert command(f"plot run --episode --part baseline={rule} --out episode.svg") == 0
    assert all(x in Path("episode.svg").read_text() for x in ("error of", "action_change"))
    assert command("export run") == 0
    assert command("train --config run/settings.toml --steps 1 --out again --quiet") == 0


def test_a_stateless_rule_may_pass_a_bound():
    agent = tenon.Agent(Tank, small("PPO"), baseline=proportional, authority=3)
    assert agent.act({"level": [0], "target": [10]}) == 100
