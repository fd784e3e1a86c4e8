"""What `data` becomes, and how it reaches an update."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.goals import BitFlipping
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.held_out import held_out_episodes
from tenon.datasets.variation import LITTLE
from tenon.learners import offline, offline_rl
from tests.environments import Scripted
from tests.support import history, learners, quick_only, small, weights
from tests.tasks import Cue

PLANT = tenon.Spaces(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1000, 1000, (1,)))
TINY = {"hidden": (8,), "batch_size": 2048}


def episode(first, steps, seen=None, **more):
    """It shows, does and is paid `first`, `first` + 1 and so on."""
    numbers = first + np.arange(steps + 1.0)[:, None]
    series = {"observations": numbers[:seen], "actions": numbers[:-1], "rewards": numbers[:-1, 0]}
    return series | {"terminated": False} | more


def counting():
    return Scripted(
        PLANT.observation_space,
        PLANT.action_space,
        length=50,
        observe=lambda env: [-1.0 - env.time],
    )


def learner_with(episodes, settings=None, **more):
    settings = settings or tenon.IQL(Demonstrations(episodes), **TINY | more)
    return learners(tenon.Agent(PLANT, settings))[0]


def first_batch(learner):
    return learner._draw(1, 1, {"importance_exponent": 1.0}, np.random.default_rng(0))[1][1]


def random_log(episodes=60, **task):
    return tenon.Agent(Cue, tenon.RandomPlayer(), env_kwargs=task).record(episodes)


def test_a_cut_episodes_last_step_needs_its_next_observation_and_a_terminal_one_doesnt():
    episodes = [episode(0, 2), episode(10, 3, seen=3), episode(20, 2, seen=2, terminated=True)]
    log = learner_with([*episodes, episode(30, 1, seen=1)]).data.log
    assert log.view.observation[0][:, 0].tolist() == [0, 1, 2, 10, 11, 12, 20, 21, 21, 30]
    assert log.acted.tolist() == [1, 1, 0, 1, 1, 0, 1, 1, 0, 0]
    assert np.flatnonzero(log.terminated).tolist() == [7]


def test_real_returns_stop_at_a_termination_and_go_on_as_the_average_past_a_cut():
    log = learner_with([episode(1, 2, terminated=True), episode(3, 2)]).data.log
    beyond = 2.5 / (1 - 0.5 * 0.75)
    expected = [1 + 2 / 2, 2, 3 + 4 / 2 + beyond / 4, 4 + beyond / 2]
    assert_allclose(log.returns(np.array([0, 1, 3, 4]), 0.5, None), expected)


def test_whole_episodes_are_held_out_if_there_are_enough():
    start = np.arange(4000) % 100 == 0
    by_episode = held_out_episodes(start, 0.1).reshape(40, 100).mean(1)
    assert sorted(by_episode) == [0] * 36 + [1] * 4
    assert held_out_episodes(np.arange(4000) == 0, 0.1).mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    "more",
    [{}, pytest.param({"prioritized": True}, marks=pytest.mark.slow), {"data_share": 0.25}],
    ids=str,
)
def test_data_fills_its_share_of_a_batch_with_n_step_returns(more):
    log = Demonstrations([episode(0, 3), episode(100, 3, terminated=True)])
    settings = small("TD3", data=log, cloning_weight=0.1, gamma=0.5, n_step=2, **more)
    (learner,) = learners(tenon.Agent(counting, settings).learn(1))
    batch = first_batch(learner)
    seen, is_logged = batch.view.observation[0][0, :, 0], batch.logged[0] == 1
    assert_array_equal(is_logged, seen >= 0)
    assert is_logged.sum() == 32 * more.get("data_share", 0.5)

    # The reward, the discount, and the action that followed, if that is known.
    right = {0: (0.5, 0.25, 2), 1: (2, 0.25, None), 2: (2, 0.5, None)}
    right |= {100: (150.5, 0.25, 102), 101: (152, 0, None), 102: (102, 0, None)}
    for row in np.flatnonzero(is_logged):
        following = (
            round(1000 * batch.next_action[0, row, 0]) if batch.next_logged[0, row] else None
        )
        assert (batch.reward[0, row], batch.discount[0, row], following) == right[seen[row]]
    assert not batch.next_logged[0, ~is_logged].any()


def test_hindsight_relabels_the_data_too():
    log = tenon.Agent(BitFlipping, tenon.RandomPlayer()).record(20)
    settings = small("DQN", data=log, hindsight=True, batch_size=512)
    batch = first_batch(learners(tenon.Agent(BitFlipping, settings))[0])
    assert len({x for each in log for x in each["rewards"]}) == 1
    assert 0.05 < (batch.reward > batch.reward.min()).mean() < 0.8


@pytest.mark.parametrize("name", quick_only(["IQL", "TD3", "SAC", "DQN"], "IQL"))
def test_a_checkpoint_holds_its_data_and_resumes_exactly(name):
    task = {"action": "masked"}
    (log := random_log(**task)).save("log.npz")
    if name == "IQL":
        env, settings = log.spaces, tenon.IQL("log.npz", **TINY)
    else:
        env = log.spaces if name == "TD3" else lambda: Cue(**task)
        settings = small(name, data="log.npz", **TINY if name == "TD3" else {})
    unbroken, broken = (tenon.Agent(env, settings).learn(1) for _ in range(2))
    broken.save("whole.tenon")
    broken.save("policy.tenon", policy_only=True)
    Path("log.npz").unlink()
    given = {"env": env} if callable(env) else {}
    assert_array_equal(
        weights(tenon.load("whole.tenon", **given).learn(1)), weights(unbroken.learn(1))
    )
    with pytest.raises(TenonError, match=r"Can't read log\.npz"):
        tenon.load("policy.tenon", **given).learn(1)
    with pytest.raises(TenonError, match="trained with masks"):
        tenon.load("policy.tenon").act(Cue().reset()[0])


def test_data_can_be_added_to_a_run_and_taken_from_it():
    tenon.Agent(counting, small("SAC")).save("plain.tenon")
    changes = {"data": Demonstrations([episode(0, 3)]), "pretrain_updates": 3}
    tenon.load("plain.tenon", env=counting, settings=changes).learn(1).save("mixed.tenon")
    for changes, share in (({}, 0.5), ({"data": None}, 0)):
        (learner,) = learners(tenon.load("mixed.tenon", env=counting, settings=changes))
        assert (first_batch(learner).view.observation[0] >= 0).mean() == share


def test_after_start_from_the_critic_learns_on_the_data_and_the_policy_at_once():
    log = random_log()
    clone = tenon.Agent(Cue, tenon.BC(log, hidden=(32, 32)))
    settings = tenon.SAC(data=log, batch_size=32, updates_per_step=0.5, pretrain_updates=40)
    agent = tenon.Agent(Cue, settings, start_from=clone)
    before = learners(agent)[0].policy.actor.torso.output.weight
    assert [x["gradient_steps"] for x in history(agent, 1)] == [40 + 256]
    assert (learners(agent)[0].policy.actor.torso.output.weight != before).any()


def test_the_hold_on_the_first_policy_fades_slowly_even_once_the_data_has_gone():
    log = random_log(5)
    clone = tenon.Agent(Cue, tenon.BC(log))
    tenon.Agent(Cue, tenon.SAC(data=log), start_from=clone).save("agent.tenon")
    (seat,) = tenon.load("agent.tenon", settings={"data": None})._run.seating.learning
    later = [seat.scheduled(steps) for steps in (4000, 19_000)]
    assert [(x["handover"], x["hold"]) for x in later] == [(0.4, 1 / 5), (1, 1 / 20)]


def test_offline_runs_report_on_held_out_episodes():
    """Every step is paid 1 and none terminates, so every value is 2. The greedy action is 0."""
    steps = {"observations": np.zeros((51, 1)), "rewards": np.ones(50), "terminated": False}
    rng = np.random.default_rng(0)
    log = Demonstrations(
        [steps | {"actions": rng.choice([-500.0, 500], (50, 1))} for _ in range(80)]
    )
    settings = tenon.IQL(
        log, hidden=(8,), gamma=0.5, learning_rate=0.01, normalize_advantages=False
    )
    last = history(tenon.Agent(PLANT, settings), 2e5)[-1]
    assert last["held_out_return"] == pytest.approx(2, abs=0.01)
    assert last["held_out_value"] == pytest.approx(2, abs=0.1)
    assert last["action_distance"] == pytest.approx(0.5, abs=0.02)
    assert last["held_out_loss"] < 0.01


def test_values_beyond_what_the_rewards_allow_are_warned_of():
    health = learner_with([episode(0, 3)]).health
    health.watch_offline_values(105, 0, 100)
    with pytest.warns(TenonWarning, match="diverged: they average 120.*between 0 and 100"):
        health.watch_offline_values(120, 0, 100)


@pytest.mark.parametrize("kind", [tenon.BC, tenon.IQL])
def test_an_iterations_work_doesnt_grow_with_the_data(kind, monkeypatch):
    rng, judged = np.random.default_rng(0), []

    def counting_rows(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x: judged.append(x[-1].action.size) or real(*x))

    counting_rows(offline, "_losses")
    counting_rows(offline_rl, "_judged")
    noise = episode(0, 400_000) | {"actions": rng.normal(size=(400_000, 1))}
    agent = tenon.Agent(PLANT, kind(Demonstrations([noise]), **TINY)).learn(1)
    monkeypatch.setattr(offline, "held_out_rows", None)
    judged.clear()
    agent.learn(1)
    assert 0 < sum(judged) < 11_000


def controlled(controller, steps=3000):
    rng, seen, state = np.random.default_rng(0), [np.zeros(1)], {"integral": 0.0, "held": 0.0}
    actions = []
    for _ in range(steps):
        actions.append([controller(seen[-1][0], state, rng)])
        seen.append(0.9 * seen[-1] + 0.1 * actions[-1][0] + rng.normal())
    return [episode(0, steps) | {"observations": seen, "actions": actions}]


def integrating(error, state, rng):
    state["integral"] += error
    return -error - 0.3 * state["integral"]


def holding(error, state, rng):
    state["held"] = rng.normal() if rng.random() < 0.05 else state["held"]
    return -error + state["held"]


@pytest.mark.parametrize(
    ("controller", "has_varied"),
    [
        (lambda error, *_: np.clip(-2 * error, -3, 3), False),
        (lambda error, *_: 5.0 * (error < 0.7), False),
        (lambda *_: 1.0, False),
        (integrating, False),
        (lambda error, _, rng: -error + 0.3 * rng.normal(), True),
        (
            lambda error, _, rng: 5.0 * (rng.random() < 0.5 if rng.random() < 0.2 else error < 0),
            True,
        ),
        (holding, True),
    ],
    ids=["saturating", "a thermostat", "constant", "PI", "noise", "random at times", "held steps"],
)
@pytest.mark.filterwarnings("ignore:The logged controller moves on")
def test_a_controller_that_never_varied_is_warned_of_before_training(controller, has_varied):
    if has_varied:
        assert learner_with(controlled(controller)).data.variation.shares > LITTLE
    else:
        with pytest.warns(TenonWarning, match="hardly vary once the observation is known"):
            learner_with(controlled(controller))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: learner_with([episode(0, 3, rewards=None)]), "data has no rewards"),
        (
            lambda: learner_with([episode(0, 3), episode(0, 2, rewards=[0, np.nan])]),
            "episode 1, row 1",
        ),
        (lambda: tenon.IQL(), "IQL needs data"),
        (lambda: tenon.TD3(cloning_weight=0.1), "cloning_weight belongs to data"),
        (lambda: tenon.Agent(PLANT, tenon.IQL("log.csv")), "is a table.*from_table"),
        (lambda: tenon.Agent(Cue, tenon.GAIL("a", learner="sac", data="b")), "data can't apply"),
        (lambda: tenon.Agent(Cue, tenon.SAC(data="a", batch_size=1)), "Raise batch_size"),
        (lambda: Demonstrations([episode(0, 3)]).spaces, "don't say what their spaces are"),
        (
            lambda: tenon.Agent(
                lambda: Cue(action="masked"),
                small(
                    "DQN",
                    data=Demonstrations([x | {"masks": None} for x in random_log(action="masked")]),
                ),
            ).learn(1),
            "masks in the environment and none in data",
        ),
    ],
    ids=range(9),
)
def test_what_cant_apply_says_why(use, message):
    with pytest.raises(TenonError, match=message):
        use()
