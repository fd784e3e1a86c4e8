"""One library trains until it has a task's score. The last line printed is the result.

python -m benchmarks.racer LIBRARY RACE SEED LAUNCHED SECONDS
"""

import json
import sys
import tempfile
import time
from statistics import fmean

import numpy as np

from benchmarks.races import RACES
from benchmarks.workloads import PONG

EPISODES = 10


class Judge:
    """Scores every library on the same episodes, with the clock stopped."""

    def __init__(self, race, launched, most_seconds):
        self.race, self.launched, self.most_seconds = race, launched, most_seconds
        self.due, self.result = 1000, None

    def goes_on(self, steps, predict, recent_return):
        seconds = time.time() - self.launched
        is_late, has_reached = seconds > self.most_seconds, False
        if steps >= self.due or is_late:
            self.due = max(1.1 * steps, steps + 500)
            # Ten whole games of Pong would take longer than the training between two of them.
            score = recent_return() if self.race.env == PONG else self.score(predict)
            has_reached, self.launched = score >= self.race.mark, time.time() - seconds
        self.result = {"seconds": seconds, "steps": steps, "reached": bool(has_reached)}
        return not (has_reached or is_late)

    def score(self, predict):
        import gymnasium

        envs = gymnasium.make_vec(self.race.env, EPISODES, "sync")
        observations, _ = envs.reset(seed=10**6)
        total, playing = 0.0, np.ones(EPISODES, bool)
        while playing.any():
            observations, rewards, *ends, _ = envs.step(predict(observations))
            total, playing = total + rewards @ playing, playing & ~np.logical_or(*ends)
        return total / EPISODES


def run_tenon(race, seed, judge):
    """As `tenon train` does, with a run's folder."""
    import tenon

    def predict(observations):
        return agent.predict(observations, deterministic=True)[0]

    def callback(metrics):
        return judge.goes_on(agent.steps, predict, lambda: metrics.get("episode_return", -np.inf))

    algorithm = getattr(tenon, race.algorithm)()
    with (
        tempfile.TemporaryDirectory() as folder,
        tenon.Agent(race.env, algorithm, seed=seed, run_dir=folder, progress=False) as agent,
    ):
        agent.learn(race.steps, callback=callback)


def run_peer(library, race, seed, judge):
    from stable_baselines3.common import env_util, vec_env

    settings = dict(race.zoo)
    if library == "sbx":
        import sbx as package
        from jax.nn import relu

        # Its PPO has no state-dependent exploration.
        settings = {key: x for key, x in settings.items() if "sde" not in key}
    else:
        import stable_baselines3 as package
        from torch.nn import ReLU as relu  # noqa: N813
    if "activation_fn" in settings.get("policy_kwargs", ()):
        settings["policy_kwargs"] = settings["policy_kwargs"] | {"activation_fn": relu}

    if race.env == PONG:
        env = env_util.make_atari_env(f"ale_py:{PONG}", race.copies, seed)
        env, policy = vec_env.VecFrameStack(env, 4), "CnnPolicy"
    else:
        env, policy = env_util.make_vec_env(race.env, race.copies, seed), "MlpPolicy"
    if race.normalizes:
        env = vec_env.VecNormalize(env, gamma=settings["gamma"])
    model = getattr(package, race.algorithm)(policy, env, seed=seed, **settings)

    def predict(observations):
        shown = env.normalize_obs(observations) if race.normalizes else observations
        return model.predict(shown, deterministic=True)[0]

    def recent_return():
        return fmean([each["r"] for each in list(model.ep_info_buffer)[-50:]] or [-np.inf])

    model.learn(race.steps, lambda *_: judge.goes_on(model.num_timesteps, predict, recent_return))


def main(library, name, seed, launched, most_seconds):
    judge = Judge(race := RACES[name], float(launched), float(most_seconds))
    if library == "tenon":
        run_tenon(race, int(seed), judge)
    else:
        run_peer(library, race, int(seed), judge)
    print(json.dumps(judge.result))


if __name__ == "__main__":
    main(*sys.argv[1:])
