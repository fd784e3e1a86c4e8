"""One update of each algorithm, against its paper's loss written again in NumPy.

The networks are linear, and gradients come from finite differences in float64. After one step,
Adam's first moment is a tenth of the gradient that the update took.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, huber, log_softmax, ndtri, softmax

import tenon
from tenon.algorithms.algorithm import algorithm_for
from tenon.nn.value_heads import CategoricalHead
from tenon.replay.batch import Batch
from tenon.replay.trajectory import Trajectory, View
from tests.environments import Scripted
from tests.support import learners

SEEN = spaces.Box(-1, 1, (2,))
LINEAR = {"hidden": (), "normalize_observations": False, "max_grad_norm": None}
ROWS, RATE = 6, 0.01
DATA = np.random.default_rng(0)
NOW, BETWEEN, LATER = DATA.uniform(-1, 1, (3, ROWS, 2)).astype(np.float32)
REWARD, WEIGHT = DATA.normal(size=ROWS).astype(np.float32), np.float32([1, 0.5, 1, 0.2, 1, 1])
DISCOUNT = np.float32([0.9, 0.9, 0, 0.81, 0.9, 0])
CHOICE, VALUE = np.array([0, 1, 1, 0, 1, 0]), DATA.uniform(-1, 1, ROWS).astype(np.float32)
NOISE, NEXT_NOISE = DATA.uniform(0.01, 0.99, (2, ROWS, 3)).astype(np.float32)
EACH = np.arange(ROWS)


def gradient(loss, x, step=1e-5):
    shifts = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(loss(x + shift) - loss(x - shift)) / (2 * step) for shift in shifts])


def matrix(mlp):
    """A linear network's weights, with the bias as their last row."""
    return np.vstack([mlp.output.weight, mlp.output.bias]).astype(float)


def linear(weights, *inputs):
    return np.column_stack([*inputs, np.ones(len(inputs[0]))]) @ weights


def scrambled(tree, seed):
    """Random weights in place of the first ones, most of which are zero."""
    rng = np.random.default_rng(seed)

    def leaf(path, x):
        is_a_weight = jax.tree_util.keystr(path).endswith(("weight", "bias", "log_temperature"))
        return rng.normal(0, 0.5, x.shape).astype(np.float32) if is_a_weight else x

    return jax.tree.map_with_path(leaf, tree)


def learner_of(settings, action_space):
    (learner,) = learners(
        tenon.Agent(Scripted(SEEN, action_space, observe=lambda _: NOW[0]), settings)
    )
    learner.state = scrambled(learner.state, 1)
    return learner


def updated(settings, action_space, batch, times=1):
    """The state before, and after each update. Also the first update's metrics."""
    learner = learner_of(settings, action_space)
    states, reports, algorithm = [learner.state], [], learner.algorithm({})
    if isinstance(settings, tenon.GAIL):
        states, algorithm = [learner.additions[0].state], algorithm_for(learner.all_settings).at({})
    elif learner.state.actor is None:
        states = [learner.state._replace(actor=scrambled(learner.policy.actor, 2))]
    update = jax.jit(lambda algorithm, state: algorithm.update(state, batch, jax.random.key(0)))
    for _ in range(times):
        state, metrics = update(algorithm, states[-1])
        states, reports = [*states, state], [*reports, metrics]
    return *states, reports[0]


def assert_took(optimizer, expected):
    """Weights that are no layer's, such as epsilon, come last and get no gradient."""
    taken = 10 * np.asarray(optimizer.mu)
    assert np.abs(expected).max() > 0.01
    assert_allclose(taken, np.pad(expected, (0, len(taken) - len(expected))), atol=2e-5, rtol=1e-3)


def replayed(action, **more):
    return Batch(
        View((NOW,), None), action, REWARD, DISCOUNT, View((LATER,), None), WEIGHT
    )._replace(**more)


@pytest.mark.parametrize(("double", "dueling"), [(True, True), (False, False)])
def test_dqn(double, dueling):
    settings = tenon.DQN(
        **LINEAR, learning_rate=RATE, tau=0.1, epsilon=0.3, double=double, dueling=dueling
    )
    legal = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 1], [1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
    batch = replayed(np.float32(CHOICE)[:, None], next_view=View((LATER,), legal))
    old, new, metrics = updated(settings, spaces.Discrete(3), batch)

    def q(weights, seen):
        out = linear(weights, seen)
        return out[:, :3] - out[:, :3].mean(1, keepdims=True) + out[:, 3:] if dueling else out

    online, target = matrix(old.actor.torso), matrix(old.target.torso)
    best = np.where(legal, q(online if double else target, LATER), -np.inf).argmax(1)
    y = REWARD + DISCOUNT * q(target, LATER)[EACH, best]
    slope = gradient(lambda x: np.mean(WEIGHT * (q(x, NOW)[EACH, CHOICE] - y) ** 2), online)
    assert_took(new.optimizer, slope)
    assert_allclose(metrics["td_error"], q(online, NOW)[EACH, CHOICE] - y, atol=1e-5)
    stepped = online - (RATE * slope / (np.abs(slope) + 1e-5)).reshape(online.shape)
    assert_allclose(matrix(new.actor.torso), stepped, atol=2e-4)
    assert_allclose(matrix(new.target.torso), 0.9 * target + 0.1 * stepped, atol=1e-4)
    assert new.actor.head.exploration == pytest.approx(0.3)


def twins(critic):
    return np.array([matrix(torso) for torso in critic.torsos])


def test_sac_counts_the_entropy_of_the_states_between():
    settings = tenon.SAC(**LINEAR, learning_rate=RATE, temperature=0.2, tau=0.1, value_atoms=None)
    reach = np.float32([0.95, 0, 0.95, 0.9, 0, 0])
    between = ((View((BETWEEN,), None), reach),)
    action = np.float32(np.column_stack([CHOICE, VALUE]))
    batch = replayed(action, between=between, noise=NOISE, next_noise=NEXT_NOISE)
    old, new, _ = updated(settings, spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1)]), batch)
    alpha, actor = 0.2 * np.exp(old.log_temperature), matrix(old.actor.torso)

    def play(weights, seen, noise):
        out, normal = linear(weights, seen), ndtri(noise[:, 2].astype(float))
        log_p, log_std = log_softmax(out[:, :2], 1), -5 + 7 * expit(out[:, 3] + np.log(2.5))
        value = np.tanh(out[:, 2] + np.exp(log_std) * normal)
        surprise = normal**2 / 2 + log_std + np.log(2 * np.pi) / 2 + np.log(1 - value**2)
        return np.exp(log_p), value, np.column_stack([-(np.exp(log_p) * log_p).sum(1), surprise])

    def soft_value(weights, critics, seen, noise):
        chances, value, entropies = play(weights, seen, noise)
        lower = np.min([linear(each, seen, value) for each in critics], axis=0)
        return (chances * lower).sum(1) + entropies @ alpha

    y = REWARD + DISCOUNT * soft_value(actor, twins(old.target), LATER, NEXT_NOISE)
    y += reach * (play(actor, BETWEEN, NEXT_NOISE)[2] @ alpha)

    def critic_loss(critics):
        return np.mean([WEIGHT * (linear(x, NOW, VALUE)[EACH, CHOICE] - y) ** 2 for x in critics])

    assert_took(new.critic_optimizer, gradient(critic_loss, twins(old.critic)))
    slope = gradient(lambda x: -soft_value(x, twins(new.critic), NOW, NOISE).mean(), actor)
    assert_took(new.actor_optimizer, slope)
    excess = play(actor, NOW, NOISE)[2].mean(0) - [0.4 * np.log(2), -0.5]
    assert_took(new.temperature_optimizer, excess)
    assert_allclose(twins(new.target), 0.9 * twins(old.target) + 0.1 * twins(new.critic), atol=1e-6)


@pytest.mark.parametrize(("terminates", "averages"), [(False, True), (True, True), (False, False)])
def test_sac_corrects_returns_and_predicts_outcomes_where_nothing_terminates(terminates, averages):
    settings = tenon.SAC(
        **LINEAR, learning_rate=RATE, temperature=0.2, value_atoms=None, average_critics=averages
    )
    reach, taken = np.float32([[0.95, 0, 0.95, 0.9, 0.5, 0], [0.9, 0, 0, 0.8, 0, 0]]), VALUE[::-1]
    discount = DISCOUNT if terminates else np.maximum(DISCOUNT, 0.5)
    batch = replayed(
        VALUE[:, None],
        discount=discount,
        between=((View((BETWEEN,), None), reach[0]), (View((-NOW,), None), reach[1])),
        actions_between=(taken[:, None], -taken[:, None]),
        noise=NOISE[:, :1],
        next_noise=NEXT_NOISE[:, :1],
    )
    old, new, _ = updated(settings, spaces.Box(-1, 1), batch)
    alpha, actor = 0.2 * np.exp(old.log_temperature[0]), matrix(old.actor.torso)

    def play(weights, seen, noise):
        out, normal = linear(weights, seen), ndtri(noise[:, 0].astype(float))
        log_std = -5 + 7 * expit(out[:, 1] + np.log(2.5))
        value = np.tanh(out[:, 0] + np.exp(log_std) * normal)
        return value, normal**2 / 2 + log_std + np.log(2 * np.pi) / 2 + np.log(1 - value**2)

    def soft_value(weights, critics, seen, noise):
        value, entropy = play(weights, seen, noise)
        both = [linear(each, seen, value)[:, 0] for each in critics]
        return (np.mean if averages else np.min)(both, axis=0) + alpha * entropy

    y = REWARD + discount * soft_value(actor, twins(old.target), LATER, NEXT_NOISE)
    steps = zip((BETWEEN, -NOW), (taken, -taken), reach, twins(old.target), strict=True)
    for seen, action, weight, critic in steps:
        own, entropy = play(actor, seen, NEXT_NOISE)
        advantage = (linear(critic, seen, action) - linear(critic, seen, own))[:, 0]
        y += weight * (alpha * entropy - (0 if terminates else advantage))

    def critic_loss(critics):
        return np.mean([WEIGHT * (linear(x, NOW, VALUE)[:, 0] - y) ** 2 for x in critics])

    outcomes = np.column_stack([BETWEEN - NOW, REWARD])
    outcomes /= np.sqrt(np.mean(outcomes**2, 0)) + 0.03

    def prediction_loss(layers):
        errors = np.array([linear(x, NOW, VALUE) - outcomes for x in layers])
        assert 0.2 < np.mean(np.abs(errors) > 1) < 0.8
        return (0 if terminates else 0.2) * np.mean(WEIGHT[:, None] * 2 * huber(1, errors))

    layers = np.array([np.vstack([x.weight, x.bias]) for x in old.predictor.layers], float)
    slopes = gradient(critic_loss, twins(old.critic)), gradient(prediction_loss, layers)
    assert_took(new.critic_optimizer, np.concatenate(slopes))
    slope = gradient(lambda x: -soft_value(x, twins(new.critic), NOW, NOISE).mean(), actor)
    assert_took(new.actor_optimizer, slope)
    assert new.terminations == pytest.approx(terminates * 2 / ROWS / 3)


@pytest.mark.parametrize(
    ("every", "first", "padded", "common"),
    [(100, 600, False, False), (4, 300, False, True), (4, 8, False, False), (4, 600, True, False)],
    ids=["rare", "common and then none", "only at the very start", "in padding"],
)
def test_sac_remembers_that_terminations_have_been_common(every, first, padded, common):
    learner = learner_of(
        tenon.SAC(**LINEAR, learning_rate=1e-4, value_atoms=None), spaces.Box(-1, 1)
    )
    state, algorithm = learner.state._replace(actor=learner.policy.actor), learner.algorithm({})
    batch = replayed(VALUE[:, None], noise=NOISE[:, :1], next_noise=NEXT_NOISE[:, :1])

    def update(state, ends):
        discount = jnp.full(ROWS, 0.9).at[0].multiply(~ends)
        own = batch._replace(discount=discount, weight=WEIGHT * ((discount > 0) | (not padded)))
        state, metrics = algorithm.update(state, own, jax.random.key(0))
        return state, metrics["terminates"]

    times = np.arange(3000)
    _, reported = jax.lax.scan(update, state, (times % every == 0) & (times < first))
    assert set(reported[256:].tolist()) == {common}


@pytest.mark.parametrize("target", [2, tenon.Linear(1, -3), tenon.Linear(-1, 0.69)])
def test_sac_refuses_more_entropy_than_bounded_actions_can_have(target):
    settings = tenon.SAC(continuous_entropy=target)
    with pytest.raises(tenon.TenonError, match="out of reach"):
        learner_of(settings, spaces.Box(-1, 1))
    assert learner_of(settings, spaces.Box(-np.inf, np.inf)).settings.continuous_entropy == target


def test_predicting_trains_the_critics_hidden_layers():
    batch = replayed(
        VALUE[:, None], discount=WEIGHT / 2, noise=NOISE[:, :1], next_noise=NEXT_NOISE[:, :1]
    )
    settings = (
        tenon.SAC(hidden=(4,), learning_rate=RATE, prediction_weight=x, max_grad_norm=None)
        for x in (1, 2, 3)
    )
    a, b, c = (updated(x, spaces.Box(-1, 1), batch)[1].critic_optimizer.mu[:12] for x in settings)
    assert np.abs(b - a).max() > 1e-3
    assert_allclose(c - b, b - a, atol=1e-5)


ATOMS = CategoricalHead(11).atoms.astype(float)


def chances_of(outputs):
    """`[row, option, atom]`"""
    return softmax(outputs.reshape(ROWS, -1, len(ATOMS)) - np.log1p(ATOMS**2), -1)


def backed_up(chances, reward):
    """Algorithm 1 of Bellemare et al., for atoms that are not evenly spaced."""
    target = np.zeros((ROWS, len(ATOMS)))
    for row, atom in np.ndindex(target.shape):
        place = np.interp(reward[row] + DISCOUNT[row] * ATOMS[atom], ATOMS, np.arange(len(ATOMS)))
        below = min(int(place), len(ATOMS) - 2)
        target[row, below] += chances[row, atom] * (below + 1 - place)
        target[row, below + 1] += chances[row, atom] * (place - below)
    return target


def cross_entropy(target, outputs):
    return np.mean(-WEIGHT * (target * np.log(chances_of(outputs)[EACH, CHOICE])).sum(1))


def test_dqn_backs_up_the_distribution_of_the_best_action():
    settings = tenon.DQN(
        **LINEAR, learning_rate=RATE, epsilon=0.3, dueling=False, value_atoms=len(ATOMS)
    )
    old, new, _ = updated(settings, spaces.Discrete(2), replayed(np.float32(CHOICE)[:, None]))
    online = matrix(old.actor.torso)
    best = (chances_of(linear(online, LATER)) @ ATOMS).argmax(1)
    target = backed_up(chances_of(linear(matrix(old.target.torso), LATER))[EACH, best], REWARD)
    assert_took(new.optimizer, gradient(lambda x: cross_entropy(target, linear(x, NOW)), online))


def test_sac_backs_up_a_mixture_of_each_choices_lower_distribution_and_delays_its_actor():
    settings = tenon.SAC(**LINEAR, learning_rate=RATE, temperature=0.2, value_atoms=len(ATOMS))
    batch = replayed(np.float32(CHOICE)[:, None], noise=NOISE[:, :2], next_noise=NEXT_NOISE[:, :2])
    old, first, second, third, _ = updated(settings, spaces.Discrete(2), batch, times=3)

    policy = softmax(linear(matrix(old.actor.torso), LATER), 1)
    one, other = (chances_of(linear(x, LATER)) for x in twins(old.target))
    is_lower = one @ ATOMS < other @ ATOMS
    assert (is_lower[:, 0] != is_lower[:, 1]).any()
    mixture = (policy[..., None] * np.where(is_lower[..., None], one, other)).sum(1)
    bonus = -0.2 * np.exp(old.log_temperature) * (policy * np.log(policy)).sum(1)
    target = backed_up(mixture, REWARD + DISCOUNT * bonus)

    def critic_loss(critics):
        return np.mean([cross_entropy(target, linear(x, NOW)) for x in critics])

    assert_took(first.critic_optimizer, gradient(critic_loss, twins(old.critic)))
    for before, after, is_due in (
        (old, first, True),
        (first, second, False),
        (second, third, True),
    ):
        assert (twins(before.critic) != twins(after.critic)).any()
        assert (matrix(before.actor.torso) != matrix(after.actor.torso)).any() == is_due
        assert (before.log_temperature != after.log_temperature).any() == is_due
    assert second.entropy == first.entropy > 0


def test_td3_smooths_its_target_and_delays_its_actor():
    noises = {"target_noise": 0.4, "target_noise_clip": 0.3, "exploration_noise": 0.15}
    settings = tenon.TD3(**LINEAR, learning_rate=RATE, tau=0.1, value_atoms=None, **noises)
    batch = replayed(VALUE[:, None], noise=NOISE[:, :1], next_noise=NEXT_NOISE[:, :1])
    old, first, second, _ = updated(settings, spaces.Box(-1, 1), batch, times=2)
    actor, target_actor = matrix(old.actor.torso), matrix(old.target_actor.torso)

    offset = np.clip(0.4 * ndtri(NEXT_NOISE[:, 0]), -0.3, 0.3)
    assert 0 < (np.abs(offset) < 0.299).sum() < ROWS
    later = np.clip(np.tanh(linear(target_actor, LATER)[:, 0]) + offset, -1, 1)
    y = REWARD + DISCOUNT * np.min(
        [linear(x, LATER, later)[:, 0] for x in twins(old.target_critic)], 0
    )

    def critic_loss(critics):
        return np.mean([WEIGHT * (linear(x, NOW, VALUE)[:, 0] - y) ** 2 for x in critics])

    assert_took(first.critic_optimizer, gradient(critic_loss, twins(old.critic)))
    assert_array_equal(matrix(first.actor.torso), actor)
    assert_array_equal(twins(first.target_critic), twins(old.target_critic))

    def actor_loss(weights):
        return -linear(twins(second.critic)[0], NOW, np.tanh(linear(weights, NOW))).mean()

    assert_took(second.actor_optimizer, gradient(actor_loss, actor))
    followed = 0.9 * target_actor + 0.1 * matrix(second.actor.torso)
    assert_allclose(matrix(second.target_actor.torso), followed, atol=1e-6)
    assert second.actor.head.exploration == pytest.approx(0.15)


LOG = tenon.Demonstrations(
    [{"observations": NOW, "actions": VALUE[:, None], "rewards": REWARD, "terminated": True}]
)


def test_td3_clones_the_logged_rows_in_its_actor_and_in_its_target():
    weights = {"cloning_weight": 0.7, "target_cloning_weight": 2.0, "gamma": 0.9}
    plain = {"value_atoms": None, "target_noise": 0, "policy_delay": 1}
    settings = tenon.TD3(**LINEAR, learning_rate=RATE, data=LOG, **weights, **plain)
    logged, next_logged = np.float32([[1, 1, 1, 1, 0, 0], [1, 0, 1, 1, 0, 0]])
    batch = replayed(VALUE[:, None], noise=NOISE[:, :1], next_noise=NEXT_NOISE[:, :1])
    batch = batch._replace(logged=logged, next_logged=next_logged, next_action=-VALUE[:, None])
    old, new, _ = updated(settings, spaces.Box(-1, 1), batch)

    later = np.tanh(linear(matrix(old.target_actor.torso), LATER)[:, 0])
    q = np.min([linear(x, LATER, later)[:, 0] for x in twins(old.target_critic)], 0)
    y = REWARD + DISCOUNT * (q - 2 * 0.1 * np.abs(q).mean() * next_logged * (later + VALUE) ** 2)

    def critic_loss(critics):
        return np.mean([WEIGHT * (linear(x, NOW, VALUE)[:, 0] - y) ** 2 for x in critics])

    assert_took(new.critic_optimizer, gradient(critic_loss, twins(old.critic)))
    size = np.abs([linear(x, NOW, VALUE) for x in twins(old.critic)]).mean()

    def actor_loss(weights):
        action = np.tanh(linear(weights, NOW)[:, 0])
        value = linear(twins(new.critic)[0], NOW, action)[:, 0]
        return np.mean(0.7 * size * logged * (action - VALUE) ** 2 - value)

    assert_took(new.actor_optimizer, gradient(actor_loss, matrix(old.actor.torso)))


@pytest.mark.parametrize("normalizes", [False, True])
def test_iql(normalizes):
    log = tenon.Demonstrations([LOG[0] | {"actions": CHOICE}])
    own = {"expectile": 0.8, "inverse_temperature": 4.0, "normalize_advantages": normalizes}
    settings = tenon.IQL(log, **LINEAR, learning_rate=RATE, tau=0.1, **own)
    old, new, _ = updated(settings, spaces.Discrete(2), replayed(np.float32(CHOICE)[:, None]))
    q = np.min([linear(x, NOW)[EACH, CHOICE] for x in twins(old.target)], 0)

    def value_loss(weights):
        u = q - linear(weights, NOW)[:, 0]
        return np.mean(np.where(u < 0, 0.2, 0.8) * u**2)

    assert_took(new.value_optimizer, gradient(value_loss, value := matrix(old.value.torso)))
    y = REWARD + DISCOUNT * linear(matrix(new.value.torso), LATER)[:, 0]

    def critic_loss(critics):
        return np.mean([(linear(x, NOW)[EACH, CHOICE] - y) ** 2 for x in critics])

    assert_took(new.critic_optimizer, gradient(critic_loss, twins(old.critic)))
    advantage = q - linear(value, NOW)[:, 0]
    weight = np.minimum(np.exp(4 * advantage / (advantage.std() if normalizes else 1)), 100)

    def actor_loss(weights):
        return -np.mean(weight * log_softmax(linear(weights, NOW), 1)[EACH, CHOICE])

    assert_took(new.actor_optimizer, gradient(actor_loss, matrix(old.actor.torso)))
    assert_allclose(twins(new.target), 0.9 * twins(old.target) + 0.1 * twins(new.critic), atol=1e-6)


TERMINATED, TRUNCATED = (np.arange(ROWS) == row for row in (1, 3))
NEXT = np.where((TERMINATED | TRUNCATED)[:, None], LATER, np.roll(NOW, -1, 0))
OLD_LOG_PROB = np.log([0.05, 0.9, 0.05, 0.35, 0.9, 0.6]).astype(np.float32)


def after_a_rollout(kind, log_prob=OLD_LOG_PROB, **settings):
    """The actor's and the critic's weights before, the advantages, and the learner after."""
    common = {"gamma": 0.9, "gae_lambda": 0.8, "normalize_rewards": False, "rollout_steps": ROWS}
    learner = learner_of(
        kind(**LINEAR, **common, learning_rate=RATE, **settings), spaces.Discrete(3)
    )
    learner.policy = replace(learner.policy, actor=scrambled(learner.policy.actor, 2))
    actor, critic = matrix(learner.policy.actor.torso), matrix(learner.state.critic.torso)
    if log_prob is None:
        log_prob = np.float32(log_softmax(linear(actor, NOW), 1)[EACH, CHOICE])
    start, drawn = np.roll(TERMINATED | TRUNCATED, 1), np.float32(CHOICE)[:, None]
    seen, following, valid = View((NOW,), None), View((NEXT,), None), np.ones(ROWS, bool)
    steps = seen, drawn, drawn, log_prob, REWARD, following, start, TERMINATED, TRUNCATED, valid
    trajectory = jax.tree.map(lambda x: x[:, None], Trajectory(*steps))
    learner.learn(trajectory, {}, np.random.default_rng(0))

    # The time limit bootstraps, the termination doesn't, and both end the sum.
    errors = REWARD + 0.9 * ~TERMINATED * linear(critic, NEXT)[:, 0] - linear(critic, NOW)[:, 0]
    advantages = errors + 0.72 * np.array([errors[1], 0, errors[3], 0, errors[5], 0])
    return actor, critic, advantages, learner


def entropy_of(log_p):
    return -(np.exp(log_p) * log_p).sum(1)


def critic_slope(critic, advantages, weight):
    targets = linear(critic, NOW)[:, 0] + advantages
    return gradient(lambda x: weight * np.mean((linear(x, NOW)[:, 0] - targets) ** 2), critic)


def test_a2c():
    actor, critic, advantages, learner = after_a_rollout(tenon.A2C, entropy_bonus=0.3)

    def loss(weights):
        log_p = log_softmax(linear(weights, NOW), 1)
        return -np.mean(log_p[EACH, CHOICE] * advantages + 0.3 * entropy_of(log_p))

    slopes = gradient(loss, actor), critic_slope(critic, advantages, 0.5)
    assert_took(learner.state.optimizer, np.concatenate(slopes))


def test_ppo():
    settings = {"epochs": 1, "entropy_bonus": 0.3, "clip": 0.25, "value_weight": 0.7}
    actor, critic, advantages, learner = after_a_rollout(tenon.PPO, **settings)
    standardized = (advantages - advantages.mean()) / advantages.std()

    def loss(weights, clip=0.25):
        log_p = log_softmax(linear(weights, NOW), 1)
        ratio = np.exp(log_p[EACH, CHOICE] - OLD_LOG_PROB)
        gain = np.minimum(ratio * standardized, np.clip(ratio, 1 - clip, 1 + clip) * standardized)
        return -np.mean(gain + 0.3 * entropy_of(log_p))

    assert loss(actor) > loss(actor, clip=99) + 0.01
    slopes = gradient(loss, actor), critic_slope(critic, advantages, 0.7)
    assert_took(learner.state.optimizer, np.concatenate(slopes))


def test_trpo_takes_the_natural_gradient_as_far_as_the_kl_allows():
    actor, critic, advantages, learner = after_a_rollout(tenon.TRPO, None, epochs=1, max_kl=0.01)
    standardized = (advantages - advantages.mean()) / advantages.std()
    before = log_softmax(linear(actor, NOW), 1)

    def gain(weights):
        return np.mean(
            np.exp(log_softmax(linear(weights, NOW), 1) - before)[EACH, CHOICE] * standardized
        )

    def kl(weights):
        return np.mean((np.exp(before) * (before - log_softmax(linear(weights, NOW), 1))).sum(1))

    slope, fisher = gradient(gain, actor), gradient(lambda x: gradient(kl, x, 1e-3), actor, 1e-3)
    direction = np.linalg.solve(fisher + 0.1 * np.eye(actor.size), slope)
    stepped = actor + (np.sqrt(2 * 0.01 / (direction @ slope)) * direction).reshape(actor.shape)
    assert kl(stepped) < 0.01
    assert_allclose(matrix(learner.policy.actor.torso), stepped, atol=1e-4)
    assert_took(learner.state.optimizer, critic_slope(critic, advantages, 1))


def test_trpo_leaves_a_certain_policy_alone_however_small_its_gradient():
    learner = learner_of(tenon.TRPO(**LINEAR), spaces.Discrete(2))
    view, drawn = View((NOW,), None), np.zeros((ROWS, 1), np.float32)

    def step(lead):
        actor = eqx.tree_at(
            lambda x: x.torso.output.bias, learner.policy.actor, lead * np.float32([1, 0])
        )
        old = actor(view)
        rows = {"draw": drawn, "log_prob": old.log_prob(drawn), "old_policy": old}
        batch = Batch(view, drawn, weight=WEIGHT, advantage=REWARD, **rows)
        return learner.algorithm({"max_kl": 0.02})._natural_step(actor, batch, 1.0)[0]

    actors = jax.jit(jax.vmap(step))(np.linspace(35, 50, 64, dtype=np.float32))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(actors))


EXPERT = tenon.Demonstrations([{"observations": NOW, "actions": CHOICE, "terminated": True}])


def test_bc():
    batch = Batch(View((NOW,), None), np.float32(CHOICE)[:, None])
    old, new, metrics = updated(tenon.BC(EXPERT, **LINEAR), spaces.Discrete(3), batch)

    def loss(weights):
        return -log_softmax(linear(weights, NOW), 1)[EACH, CHOICE].mean()

    assert metrics["loss"] == pytest.approx(loss(matrix(old.actor.torso)), rel=1e-5)
    assert_took(new.optimizer, gradient(loss, matrix(old.actor.torso)))


def test_gails_discriminator():
    settings = tenon.GAIL(EXPERT, **LINEAR, discriminator_hidden=(), gradient_penalty=0.4)
    expert = Batch(View((NOW,), None), np.float32(CHOICE)[:, None])
    own = Batch(View((LATER,), None), np.float32(1 - CHOICE)[:, None], noise=NOISE[:, :1])
    old, new, _ = updated(settings, spaces.Discrete(2), (expert, own))

    def loss(weights):
        is_expert = expit(linear(weights, NOW)[EACH, CHOICE])
        is_not = 1 - expit(linear(weights, LATER)[EACH, 1 - CHOICE])
        mix = NOISE[:, 0]
        slopes = (1 - mix) * weights[:2, CHOICE] + mix * weights[:2, 1 - CHOICE]
        return -np.log([is_expert, is_not]).mean() + 0.4 * (slopes**2).sum(0).mean()

    assert_took(new.optimizer, gradient(loss, matrix(old.network.torso)))
