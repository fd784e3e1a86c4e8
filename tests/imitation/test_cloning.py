from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tenon
from tenon import BC, Demonstrations, TenonError, TenonWarning
from tenon.datasets.held_out import held_out_rows
from tests.environments import Factory, Scripted
from tests.support import history, weights


def env():
    return Scripted(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(15, 30, (1,)))


def demonstrations(actions, seen=None):
    seen = np.zeros(len(actions)) if seen is None else seen
    return Demonstrations([{"observations": seen, "actions": actions}])


def test_it_finds_the_experts_mean_and_spread_without_a_step():
    rng, factory = np.random.default_rng(0), Factory(lambda _: env())
    seen = rng.uniform(-1, 1, 4000)
    expert = demonstrations(22 + 3 * seen + rng.normal(0, 0.75, 4000), 1000 + seen)
    agent = tenon.Agent(factory, BC(expert, learning_rate=3e-3))
    last = history(agent, 100_000)[-1]
    assert [agent.act([x])[0] for x in (999.5, 1000.5)] == pytest.approx([20.5, 23.5], abs=0.3)
    # The entropy of a Gaussian whose spread is a tenth of the bounds' half-width.
    assert last["held_out_loss"] == pytest.approx(np.log(0.1 * np.sqrt(2 * np.pi * np.e)), abs=0.1)
    assert agent.steps == last["iteration"] * last["gradient_steps"] * 64
    assert sum(each.steps for each in factory.made) == 0


@pytest.mark.parametrize("distribution", ["gaussian", "squashed", "beta"])
def test_actions_on_the_bounds_are_learnt(distribution):
    expert = demonstrations([15, 30] * 20, [0, 1] * 20)
    agent = tenon.Agent(env, BC(expert, distribution=distribution, learning_rate=3e-3))
    assert np.isfinite([each["loss"] for each in history(agent, 60_000)]).all()
    assert [agent.act([x])[0] for x in (0, 1)] == pytest.approx([15, 30], abs=0.3)


def test_it_stops_early_and_keeps_the_best_weights():
    rng = np.random.default_rng(0)
    noise = demonstrations(rng.uniform(15, 30, 300), rng.normal(size=300))
    agent, seen = tenon.Agent(env, BC(noise, patience=3, learning_rate=1e-2), run_dir="run"), []
    agent.learn(1e7, callback=lambda x: seen.append((x["held_out_loss"], weights(agent))))
    assert np.argmin([loss for loss, _ in seen]) == len(seen) - 4
    for same in (agent, tenon.load("run/best.tenon")):
        assert_array_equal(weights(same), seen[-4][1])
    with pytest.warns(TenonWarning, match="stopped early"):
        assert history(agent, 1) == []
    assert len(history(tenon.load("run", env=env, settings={"patience": None}), 1)) == 1


def test_held_out_rows_are_stretches_from_all_over_the_episodes():
    held_out = held_out_rows(20_000, 0.1)
    assert held_out.mean() == pytest.approx(0.1, abs=0.001)
    assert np.count_nonzero(np.diff(held_out)) < 50
    assert held_out.reshape(20, 1000).any(axis=0).all()
    assert not held_out_rows(100, 0.1).any()


def test_resuming_is_exact_and_needs_no_file():
    demonstrations(np.linspace(15, 30, 400), np.arange(400)).save("expert.npz")
    unbroken, broken = (tenon.Agent(env, BC("expert.npz")).learn(1) for _ in range(2))
    Path("expert.npz").unlink()
    broken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=env)
    assert_array_equal(weights(resumed.learn(9000)), weights(unbroken.learn(9000)))


def test_demonstrations_that_are_given_again_replace_the_saved_ones():
    demonstrations(np.linspace(16, 17, 400)).save("expert.npz")
    tenon.Agent(env, BC("expert.npz"), run_dir="run").learn(20_000)
    demonstrations(np.linspace(22, 30, 400)).save("expert.npz")
    changes = {"demonstrations": "expert.npz"}
    tenon.load("run", env=env, settings=changes, run_dir="run").learn(80_000)
    assert tenon.load("run/best.tenon").act([0])[0] == pytest.approx(26, abs=1)


def test_masks_that_the_environment_lacks_are_refused():
    episode = {"observations": [0.0], "actions": [1], "masks": [[0, 1]]}
    with pytest.raises(TenonError, match="have masks, and the environment gives none"):
        tenon.Agent(Scripted, BC(Demonstrations([episode])))


def test_demonstrations_are_checked_before_training():
    with pytest.raises(TenonError, match=r"episode 0, row 1: action .* but 31\.0 at \[0\] came"):
        tenon.Agent(env, BC(demonstrations([30, 31])))
    with pytest.raises(TenonError, match="BC has no setting 'gamma'"):
        BC("expert.npz", gamma=0.9)
