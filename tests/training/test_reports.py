"""What a run says of itself: its opening summary, and that it has stalled."""

import re
import warnings

import numpy as np
import pytest

import tenon
from tenon.learners.health import Health
from tenon.training.progress import summary
from tenon.training.stalls import watch_for_a_stall
from tests.environments import Scripted
from tests.tasks import Cue


@pytest.mark.parametrize(
    ("settings", "task", "shown"),
    [
        (tenon.TRPO(), {}, {"rollout_steps", "minibatch_size"}),
        (
            tenon.A2C(gamma=0.9),
            {"observation": "Sequence"},
            {"gamma", "rollout_steps", "max_elements", "pooling"},
        ),
        (
            tenon.DQN(memory="gru"),
            {"action": "Box"},
            {"memory", "rollout_steps", "buffer_size", "bins"},
        ),
    ],
)
def test_the_summary_has_only_the_settings_that_were_changed_or_chosen(settings, task, shown):
    said = summary(tenon.Agent(Cue, settings, env_kwargs=task)._run)
    assert set(re.findall(r"(\w+)=", said)) == {*shown, "curiosity"}


@pytest.mark.parametrize(
    ("curve", "noise", "expected"),
    [
        (lambda steps: -200, 0, "after 131,072 steps its return is -200, no better"),
        (lambda steps: 20, 1, "no better than"),
        (lambda steps: min(100 + steps / 400, 600), 15, "last 524,288 steps its return was 600"),
        (lambda steps: min(20 + steps / 100, 500), 0, None),
        (lambda steps: steps / 300, 100, None),
        (lambda steps: np.log(steps), 0.1, None),
    ],
    ids=["no reward found", "chance", "a plateau", "solved", "rising", "rising slowly"],
)
def test_a_stalled_run_says_so_once_and_after_a_resume_too(curve, noise, expected):
    agent, rng = tenon.Agent(Scripted(), tenon.PPO()), np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for steps in range(2048, 3_000_000, 2048):
            if steps in (2048 * 60, 2048 * 500):
                agent.save("agent.tenon")
                agent = tenon.load("agent.tenon")
            score = curve(steps) + noise * rng.standard_normal()
            metrics = {"steps": steps, "episodes": steps // 200, "episode_return": score}
            watch_for_a_stall(agent._run, metrics)
    assert len(said) == bool(expected)
    assert all(re.search(expected.replace("600", "(59|60)"), str(x.message)) for x in said)


def test_large_updates_one_after_another_are_a_stall():
    health = Health()
    for kl in [0.7] * 9 + [0.1] + [0.7] * 9:
        health.watch_policy(kl, 10, 10, width=17)
    with pytest.warns(tenon.TenonWarning, match="stalls. .* max_kl"):
        health.watch_policy(0.7, 10, 10, width=17)
