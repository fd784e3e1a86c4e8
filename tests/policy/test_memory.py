"""Recurrent policies and stacks of frames, from collecting to acting."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.memory import ASK, WAIT, Recall, expert
from tenon import TenonError, TenonWarning
from tenon.nn.recurrent import Recurrent
from tenon.policy.chain import decide
from tenon.replay.trajectory import SequenceLayout, View
from tests.environments import Drifting, Scripted
from tests.home_made import Script
from tests.support import NAMES, drawn, history, learners, quick_only, small, timeless, weights

GRU = {"memory": "gru", "memory_size": 8, "sequence_length": 4}
BOTH = {"memory": "lstm", "memory_size": 8, "sequence_length": 4, "frame_stack": 3}


def settings_for_recall(name, memory):
    if name in ("BC", "GAIL"):
        return getattr(tenon, name)(expert(), memory=memory)
    return getattr(tenon, name)(
        memory=memory, **({"hidden": (64, 64)} if name in ("SAC", "TD3") else {})
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMES, "GAIL", "BC"])
def test_a_cue_is_repeated_ten_steps_later(name):
    agent = tenon.Agent(Recall, settings_for_recall(name, "gru"))
    agent.learn(150_000, callback=lambda _: agent.evaluate(16).mean < 1)
    assert agent.evaluate(200).mean >= 0.9


def test_without_memory_the_answer_is_chance():
    agent = tenon.Agent(Recall, settings_for_recall("BC", None)).learn(20_000)
    assert agent.evaluate(400).mean == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("kind", "width"), [("gru", 3), ("lstm", 6)])
def test_a_sequence_has_the_values_and_the_gradients_of_its_steps(kind, width):
    rng = np.random.default_rng(0)
    layer = Recurrent(kind, 2, 3, width, rng)
    features, stored = (rng.normal(size=(5, 2, n)).astype(np.float32) for n in (2, width))
    follows = np.array([[0, 0], [1, 1], [0, 1], [1, 1], [1, 0]], bool)

    def at_once(layer, features):
        view = View((), None, (), stored.reshape(10, -1), SequenceLayout(follows))
        return jnp.sin(layer(features.reshape(10, -1), view)).sum()

    def step_by_step(layer, features):
        state, total = stored[0], 0
        for time in range(5):
            state = jnp.where(follows[time, :, None], state, stored[time])
            state = layer(features[time], View((), None, (), state))
            total += jnp.sin(state).sum()
        return total

    ours, theirs = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(layer, features) for f in (at_once, step_by_step)
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), ours, theirs)


def first_rollouts(env, settings, count=2, **options):
    agent, seen = tenon.Agent(env, settings, **options), []
    (learner,) = learners(agent)
    learner.learn, learner.fused_update = (
        lambda trajectory, *_: seen.append(trajectory),
        lambda *_: None,
    )
    learner.totals.steps = learner.iteration_steps
    learner.report = dict
    while len(seen) < count:
        agent.learn(1)
    return learner.policy, jax.tree.map(lambda *parts: np.concatenate(parts), *seen)


def short():
    return Scripted(length=3, truncates=True)


PLACES = {
    "copies": lambda: short,
    "JAX": lambda: "tenon/JaxCartPole-v0",
    "turns": lambda: (
        lambda: Script([("A", {}, {}), ("B", {}, {})] * 2 + [("A", {}, {"A": "cut", "B": "cut"})])
    ),
    **{
        mode.value: lambda mode=mode: SyncVectorEnv([short] * 2, autoreset_mode=mode)
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize("make", PLACES.values(), ids=PLACES)
def test_what_is_carried_begins_with_an_episode_and_reaches_its_last_view(make):
    policy, trajectory = first_rollouts(make(), small("PPO", **BOTH))
    assert (trajectory.start[1:] & trajectory.valid[1:]).any()
    for slot in range(trajectory.valid.shape[1]):
        rows = jax.tree.map(lambda x: x[:, slot][trajectory.valid[:, slot]], trajectory)  # noqa: B023
        (stack,), (next_stack,), start = (
            rows.view.observation,
            rows.next_view.observation,
            rows.start,
        )
        assert not rows.view.memory[start].any()
        assert (stack[start] == stack[start][:, -1:]).all()
        assert_array_equal(next_stack[:, :-1], stack[:, 1:])
        assert_array_equal(stack[1:][~start[1:]], next_stack[:-1][~start[1:]])
        assert_array_equal(rows.view.memory[1:][~start[1:]], rows.next_view.memory[:-1][~start[1:]])
        if slot == 0:
            assert_allclose(
                rows.next_view.memory, decide(policy, rows.view, None)[:, -16:], atol=1e-5
            )
            assert rows.next_view.memory.any()


@pytest.mark.parametrize("extra", [{}, {"frame_stack": 2}, {"prioritized": True}], ids=str)
def test_replay_gives_consecutive_steps_after_a_burn_in(extra):
    def counter():
        return Scripted(
            length=5,
            observe=lambda env: [100 * len(env.seeds) + env.time],
            reward=lambda env, _: env.time,
        )

    settings = tenon.DQN(
        **GRU, **extra, burn_in=3, buffer_size=400, warmup_steps=10**6, rollout_steps=8
    )
    (learner,) = learners(tenon.Agent(counter, settings, num_envs=2).learn(1500))
    batch = drawn(learner.replay, (200,), 2, 1.0, settings.span)
    clock = batch.view.observation[0].reshape(len(batch.view.memory), -1)[:, -1]
    follows, picked = batch.view.layout
    now, later = clock[picked], clock[batch.next_view.layout.picked]

    steps = np.diff(clock.reshape(follows.shape), axis=0)
    assert (steps[follows[1:]] == 1).all()
    assert set(steps[~follows[1:]]) == {0, 95}
    assert picked.min() >= 3 * 200
    # A window stops at the episode's end, and at the newest observation.
    assert_array_equal(later, np.minimum(now + 2, np.minimum(now // 100 * 100 + 5, clock.max())))
    assert_array_equal(batch.reward, np.where(later - now == 1, now % 100, 2 * (now % 100) + 1))
    assert_array_equal(batch.discount, later % 100 < 5)
    # Where a sequence crosses an episode's end, its last step stands in for the final row.
    expected = [200, 200, 160, 120, 120]
    assert np.bincount(now.astype(int) % 100) == pytest.approx(expected, rel=0.25)
    assert not batch.view.memory[clock % 100 == 0].any()


@pytest.fixture(scope="module", params=[{"memory": "lstm"}, {"frame_stack": 3}], ids=str)
def clone(request):
    settings = tenon.BC(expert(2), **request.param)
    return tenon.Agent(Recall, settings, env_kwargs={"delay": 2}).learn(20_000)


def test_act_carries_an_episode_until_reset(clone):
    clone.save("agent.tenon", policy_only=True)
    agent = tenon.load("agent.tenon")
    for cue in (1, 0, 1):
        agent.reset()
        assert [agent.act(each) for each in (cue, WAIT, ASK)] == [0, 0, cue]
    assert agent._predictor.states
    agent.reset()
    assert not agent._predictor.states


def test_predict_hands_its_state_out_and_keeps_none(clone):
    clone.reset()
    clone.act(1)
    state, answers = None, []
    for seen, starts in [
        ([0, 1], None),
        ([WAIT, 0], [0, 1]),
        ([ASK, WAIT], [0, 0]),
        ([1, ASK], [1, 0]),
    ]:
        actions, state = clone.predict(np.array(seen), state, starts, deterministic=True)
        answers.append(actions.tolist())
    assert (answers[2][0], answers[3][1]) == (0, 0)
    for seen in ([WAIT, WAIT], [ASK, WAIT]):
        actions, state = clone.predict(np.array(seen), state, deterministic=True)
    assert actions[0] == 1
    assert [clone.act(WAIT), clone.act(ASK)] == [0, 1]

    single = None
    for seen in (1, WAIT, ASK):
        action, single = clone.predict(seen, single, deterministic=True)
    assert action == 1
    with pytest.raises(TenonError, match="Pass what predict last returned"):
        clone.predict(np.array([0, 1]), single)


def test_recorded_episodes_hold_single_observations(clone):
    (episode,) = clone.record(1)
    assert episode["observations"][1:].tolist() == [WAIT, ASK, WAIT]
    assert episode["rewards"].sum() == 1


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_a_new_learner_goes_on_with_what_the_source_remembers(clone, name):
    agent = tenon.Agent(Recall, getattr(tenon, name)(), env_kwargs={"delay": 2}, start_from=clone)
    assert agent.algorithm.memory == clone.algorithm.memory
    assert agent.evaluate(20).mean == 1


@pytest.mark.slow
def test_a_policy_is_cloned_into_another_kind_of_memory(clone):
    settings = tenon.PPO(**GRU, frame_stack=None)
    with pytest.warns(TenonWarning, match="cloned"):
        agent = tenon.Agent(Recall, settings, env_kwargs={"delay": 2}, start_from=clone)
    assert agent.evaluate(20).mean == 1


def imitating(name):
    expert = tenon.Agent(Drifting, small("PPO")).record(4, deterministic=False)
    if name == "BC":
        return tenon.BC(expert, **GRU, burn_in=2, patience=None)
    return tenon.GAIL(expert, learner=small("PPO", **BOTH), discriminator_interval=8)


RUNS = {
    "PPO": lambda: (Drifting, small("PPO", **BOTH, shared_features=False)),
    "TRPO": lambda: (
        lambda: gym.make_vec("CartPole-v1", 8, "vector_entry_point"),
        small("TRPO", **GRU),
    ),
    "SAC": lambda: (Drifting, small("SAC", **GRU, burn_in=2, prioritized=True)),
    "A2C": lambda: (Drifting, small("A2C", **GRU)),
    "TD3": lambda: (Drifting, small("TD3", **BOTH, burn_in=2)),
    "DQN in JAX": lambda: ("tenon/JaxCartPole-v0", small("DQN", **BOTH, burn_in=2)),
    "GAIL": lambda: (Drifting, imitating("GAIL")),
    "BC": lambda: (Drifting, imitating("BC")),
    "self-play with masks": lambda: (
        "classic/tictactoe-v3",
        tenon.SelfPlay(small("PPO", **BOTH), pool_interval=100),
    ),
    "a simultaneous game": lambda: (
        "tenon/Market-v0",
        {
            "A": small("DQN", **GRU, burn_in=2),
            "B": small("PPO", frame_stack=2, centralized_critic=True),
        },
    ),
}


@pytest.mark.filterwarnings("ignore:KL spike")
@pytest.mark.parametrize("make", quick_only(RUNS, "DQN in JAX"))
def test_a_resumed_run_equals_an_unbroken_one(make):
    env, settings = make()
    unbroken = tenon.Agent(env, settings).learn(500)
    unbroken.save("agent.tenon")
    tenon.load("agent.tenon").save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=env)
    assert timeless(history(resumed, 500)) == timeless(history(unbroken, 500))
    assert_array_equal(weights(resumed), weights(unbroken))
    assert resumed.evaluate(2) == unbroken.evaluate(2)


class Whispers(Script):
    """Each of two players is shown its own cue, and on its next turn is paid for repeating it."""

    def __init__(self):
        turns = [("A", {}, {}), ("B", {}, {}), ("A", {}, {}), ("B", {}, {"A": "die", "B": "die"})]
        super().__init__(turns)

    def reset(self, seed=None, options=None):
        super().reset()
        self.cues = dict(zip("AB", np.random.default_rng(seed).integers(2, size=2), strict=True))

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self.cues[agent] if self.time < 2 else 2

    def step(self, action):
        mover, is_asked = self.agent_selection, self.time >= 2
        super().step(action)
        if is_asked and action is not None:
            self.rewards[mover] = float(action == self.cues[mover])


@pytest.mark.slow
def test_agents_that_share_a_policy_each_have_their_own_memory():
    agent = tenon.Agent(Whispers, small("PPO", **GRU, max_kl=0.05)).learn(5000)
    assert agent.evaluate(50).mean == 1
    agent.act(1, name="A"), agent.act(0, name="B")
    assert [agent.act(2, name=name) for name in "AB"] == [1, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tenon.PPO(memory_size=8), "memory_size belongs to memory"),
        (lambda: tenon.DQN(burn_in=1), "burn_in belongs to memory"),
        (lambda: tenon.PPO(memory="ltsm"), "Did you mean lstm"),
        (lambda: tenon.SAC(memory="gru", batch_size=8), "less than one sequence of 16"),
        (lambda: tenon.PPO(memory="gru", minibatch_size=8), "less than one sequence of 32"),
    ],
)
def test_settings_that_cannot_apply_are_refused(make, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(Recall, make())
