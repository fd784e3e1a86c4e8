"""PPO, SAC and DQN in plain JAX and NumPy, with a workload's settings and nothing else.

There are no checks, normalization, reports or checkpoints. What Tenon takes beyond this time is its
own overhead.
"""

from collections import deque
from functools import partial
from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_cpu_enable_async_dispatch", False)
tree, GAMMA = jax.tree.map, 0.99


def forward(layers, x, activation):
    *hidden, (weight, bias) = layers
    for each, shift in hidden:
        x = activation(x @ each + shift)
    return x @ weight + bias


def relu(x):
    return np.maximum(x, 0) if isinstance(x, np.ndarray) else jax.nn.relu(x)


def trained(weights):
    """Returns the weights with Adam's two moments and its count of steps."""
    return weights, tree(np.zeros_like, weights), tree(np.zeros_like, weights), np.float32(0)


def adam(state, gradient, rate, longest=None):
    weights, mu, nu, count = state
    if longest:
        length = jnp.sqrt(sum((x * x).sum() for x in jax.tree.leaves(gradient)))
        gradient = tree(lambda x: x * (longest / jnp.maximum(length, longest)), gradient)
    mu = tree(lambda old, x: 0.9 * old + 0.1 * x, mu, gradient)
    nu = tree(lambda old, x: 0.999 * old + 0.001 * x * x, nu, gradient)
    rate *= jnp.sqrt(1 - 0.999 ** (count + 1)) / (1 - 0.9 ** (count + 1))
    weights = tree(lambda x, m, v: x - rate * m / (jnp.sqrt(v) + 1e-8), weights, mu, nu)
    return weights, mu, nu, count + 1


class Floor:
    """A subclass has `state`, `update` for one gradient step, and `round` to collect and learn."""

    def __init__(self, workload, seed):
        self.settings, self.rng = workload.tenon, np.random.default_rng(seed)
        self.envs = [
            gym.make(workload.env, disable_env_checker=True) for _ in range(workload.num_envs)
        ]
        self.seen = [env.reset(seed=seed + i)[0] for i, env in enumerate(self.envs)]
        self.totals, self.returns = [0.0] * len(self.envs), deque(maxlen=20)
        space = self.envs[0].action_space
        self.is_discrete = isinstance(space, gym.spaces.Discrete)
        self.inputs = len(self.seen[0])
        self.outputs, self.bound = (space.n, 1) if self.is_discrete else (*space.shape, space.high)
        self.updates = jax.jit(
            partial(jax.lax.scan, lambda state, batch: (self.update(state, *batch), None))
        )

    def layers(self, inputs, outputs):
        return [
            (np.float32(self.rng.uniform(-1, 1, (i, o)) / i**0.5), np.zeros(o, np.float32))
            for i, o in pairwise([inputs, *self.settings["hidden"], outputs])
        ]

    def step(self, index, action):
        after, reward, terminated, truncated, _ = self.envs[index].step(action)
        self.seen[index] = after
        self.totals[index] += reward
        if terminated or truncated:
            self.returns.append(self.totals[index])
            self.seen[index], self.totals[index] = self.envs[index].reset()[0], 0.0
        return after, reward, terminated, terminated or truncated

    def learn(self, steps):
        taken = 0
        while taken < steps:
            taken += self.round()
        jax.block_until_ready(self.state)
        return taken


class PPO(Floor):
    def __init__(self, workload, seed):
        super().__init__(workload, seed)
        actor, critic = self.layers(self.inputs, self.outputs), self.layers(self.inputs, 1)
        self.state = trained((actor, np.zeros(self.outputs, np.float32), critic))

    def log_prob(self, outputs, log_std, action, xp):
        if self.is_discrete:
            return (action * outputs).sum(-1) - xp.log(xp.exp(outputs).sum(-1))
        return (-0.5 * ((action - outputs) * xp.exp(-log_std)) ** 2 - log_std).sum(-1)

    def update(self, state, x, action, before, advantage, target):
        def loss(weights):
            actor, log_std, critic = weights
            ratio = jnp.exp(
                self.log_prob(forward(actor, x, jnp.tanh), log_std, action, jnp) - before
            )
            gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
            return (0.5 * (forward(critic, x, jnp.tanh)[:, 0] - target) ** 2 - gain).mean()

        own = self.settings
        return adam(state, jax.grad(loss)(state[0]), own["learning_rate"], own["max_grad_norm"])

    def round(self):
        own, (actor, log_std, critic) = self.settings, tree(np.asarray, self.state[0])
        shape, rows = (own["rollout_steps"], len(self.envs), self.outputs), []
        draw = self.rng.gumbel if self.is_discrete else partial(self.rng.normal, 0, np.exp(log_std))
        for noise in np.float32(draw(size=shape)):
            x = np.array(self.seen, np.float32)
            drawn = forward(actor, x, np.tanh) + noise
            actions = drawn.argmax(-1) if self.is_discrete else drawn.clip(-1, 1) * self.bound
            rows.append((x, drawn, *zip(*map(self.step, range(len(x)), actions), strict=True)))
        x, action, after, reward, terminated, ended = map(np.float32, zip(*rows, strict=True))
        if self.is_discrete:
            action = np.eye(self.outputs, dtype=np.float32)[action.argmax(-1)]
        value, later = (forward(critic, each, np.tanh)[..., 0] for each in (x, after))
        advantage = 0.1 * reward + GAMMA * (1 - terminated) * later - value
        for t in reversed(range(len(x) - 1)):
            advantage[t] += GAMMA * own["gae_lambda"] * (1 - ended[t]) * advantage[t + 1]
        before = self.log_prob(forward(actor, x, np.tanh), log_std, action, np)
        standardized = (advantage - advantage.mean()) / advantage.std()
        order = np.ravel([self.rng.permutation(value.size) for _ in range(own["epochs"])])
        batches = [
            each.reshape(value.size, *each.shape[2:])[order.reshape(-1, own["minibatch_size"])]
            for each in (x, action, before, standardized, advantage + value)
        ]
        self.state, _ = self.updates(self.state, batches)
        return value.size


class Replaying(Floor):
    def __init__(self, workload, seed):
        super().__init__(workload, seed)
        self.size, action = 0, () if self.is_discrete else (self.outputs,)
        shapes = (self.inputs,), action, (self.inputs,), (), ()
        self.replay = [np.zeros((self.settings["buffer_size"], *x), np.float32) for x in shapes]

    def play(self, action, applied):
        x, actions, after, reward, terminated = self.replay
        row, self.size = self.size % len(x), self.size + 1
        x[row], actions[row] = self.seen[0], action
        after[row], reward[row], terminated[row], _ = self.step(0, applied)

    def batches(self, count):
        stored = min(self.size, len(self.replay[0]))
        rows = self.rng.integers(stored, size=(count, self.settings["batch_size"]))
        return [each[rows] for each in self.replay]


class SAC(Replaying):
    ROUND = 32

    def __init__(self, workload, seed):
        super().__init__(workload, seed)
        actor = self.layers(self.inputs, 2 * self.outputs)
        critics = [self.layers(self.inputs + self.outputs, 1) for _ in range(2)]
        self.state = trained(actor), trained(critics), critics, trained(np.float32(-1))

    def update(self, state, x, action, after, reward, terminated, noise, next_noise):
        def sampled(layers, x, noise):
            mean, log_std = jnp.split(forward(layers, x, relu), 2, -1)
            action = jnp.tanh(mean + jnp.exp(log_std := log_std.clip(-10, 2)) * noise)
            return action, -(0.5 * noise**2 + log_std + 0.919 + jnp.log(1.000001 - action**2)).sum(
                1
            )

        def values(critics, x, action):
            return [forward(each, jnp.hstack([x, action]), relu)[:, 0] for each in critics]

        def critic_loss(critics):
            return sum(((each - wanted) ** 2).mean() for each in values(critics, x, action))

        def actor_loss(layers):
            action, log_prob = sampled(layers, x, noise)
            value = jnp.minimum(*values(critics[0], x, action))
            return (alpha * log_prob - value).mean(), log_prob.mean()

        actor, critics, targets, log_alpha = state
        alpha, rate, tau = (
            jnp.exp(log_alpha[0]),
            self.settings["learning_rate"],
            self.settings["tau"],
        )
        next_action, log_prob = sampled(actor[0], after, next_noise)
        later = jnp.minimum(*values(targets, after, next_action)) - alpha * log_prob
        wanted = reward + GAMMA * (1 - terminated) * later
        critics = adam(critics, jax.grad(critic_loss)(critics[0]), rate)
        gradient, log_prob = jax.grad(actor_loss, has_aux=True)(actor[0])
        targets = tree(lambda old, new: old + tau * (new - old), targets, critics[0])
        log_alpha = adam(log_alpha, self.outputs - log_prob, rate)
        return adam(actor, gradient, rate), critics, targets, log_alpha

    def round(self):
        actor, count = tree(np.asarray, self.state[0][0]), self.outputs
        for noise in self.rng.standard_normal((self.ROUND, count), np.float32):
            outputs = forward(actor, np.float32(self.seen[0]), relu)
            action = np.tanh(outputs[:count] + np.exp(outputs[count:]) * noise)
            self.play(action, action * self.bound)
        shape = 2, self.ROUND, self.settings["batch_size"], count
        batches = *self.batches(self.ROUND), *self.rng.standard_normal(shape, np.float32)
        self.state, _ = self.updates(self.state, batches)
        return self.ROUND


class DQN(Replaying):
    ROUND = 128

    def __init__(self, workload, seed):
        super().__init__(workload, seed)
        layers = self.layers(self.inputs, self.outputs)
        self.state = trained(layers), layers

    def update(self, state, x, action, after, reward, terminated):
        def loss(layers):
            taken = jax.nn.one_hot(action.astype(int), self.outputs)
            return (((forward(layers, x, relu) * taken).sum(-1) - wanted) ** 2).mean()

        online, target = state
        wanted = reward + GAMMA * (1 - terminated) * forward(target, after, relu).max(-1)
        online = adam(online, jax.grad(loss)(online[0]), self.settings["learning_rate"], 10.0)
        is_due = online[-1] % self.settings["target_interval"] == 0
        return online, tree(partial(jnp.where, is_due), online[0], target)

    def round(self):
        layers = tree(np.asarray, self.state[0][0])
        explores = self.rng.random(self.ROUND) < self.settings["epsilon"]
        for action in np.where(explores, self.rng.integers(self.outputs, size=self.ROUND), -1):
            action = forward(layers, self.seen[0], relu).argmax() if action < 0 else action
            self.play(action, action)
        count = round(self.ROUND * self.settings["updates_per_step"])
        self.state, _ = self.updates(self.state, self.batches(count))
        return self.ROUND
