"""Two tasks that can't be solved from one observation.

    tenon train --env examples/memory.py:Recall --memory gru --steps 5e4
    tenon train --env examples/memory.py:blind_cartpole --frame-stack 4 --steps 1e5

Run as a script, it trains on the first with memory and without, and then plays an episode by hand.
"""

import gymnasium as gym
import numpy as np

import tenon

WAIT, ASK = 2, 3


class Recall(gym.Env):
    """A cue, 0 or 1, is shown once. Repeating it when asked, `delay` steps later, pays 1."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        if self.time == self.delay:
            return WAIT, float(action == self.cue), True, False, {}
        self.time += 1
        return ASK if self.time == self.delay else WAIT, 0.0, False, False, {}


def expert(delay=10):
    """Both episodes that there are, a few times each."""
    seen = [WAIT] * (delay - 1) + [ASK]
    return tenon.Demonstrations(
        {"observations": [cue, *seen], "actions": [0] * delay + [cue], "terminated": True}
        for cue in np.random.default_rng(0).permutation([0, 1] * 20)
    )


def blind_cartpole():
    """Only the cart's place and the pole's angle are seen, and not how fast they change."""
    env = gym.make("CartPole-v1")
    seen = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda state: state[::2], seen)


def main():
    for memory in (None, "gru"):
        agent = tenon.Agent(Recall, tenon.PPO(memory=memory)).learn(50_000)
        print(f"memory={memory}: {agent.evaluate(200).mean:.0%} right")
    for cue in (0, 1):
        agent.reset()
        actions = [agent.act(seen) for seen in (cue, *[WAIT] * 9, ASK)]
        print(f"Shown {cue}, it answers {actions[-1]}")


if __name__ == "__main__":
    main()
