"""The environments that have no id, made as their own documentation says.

Each function imports its package, since no virtual environment has them all.
"""

import numpy as np


def cartpole_swingup():
    from dm_control import suite

    return suite.load("cartpole", "swingup")


def power_grid():
    import grid2op
    from grid2op.gym_compat import BoxGymObsSpace, DiscreteActSpace, GymEnv

    grid = grid2op.make("rte_case5_example", test=True)
    env = GymEnv(grid)
    env.observation_space = BoxGymObsSpace(
        grid.observation_space, attr_to_keep=["gen_p", "load_p", "rho", "topo_vect"]
    )
    env.action_space = DiscreteActSpace(grid.action_space, attr_to_keep=["set_bus"])
    return env


def stirred_tank():
    from pcgym import make_env

    steps = 60
    return make_env(
        {
            "model": "cstr",
            "N": steps,
            "tsim": 26,
            "SP": {"Ca": [0.85] * (steps // 2) + [0.9] * (steps // 2)},
            "x0": np.array([0.8, 330, 0.8]),
            "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
            "a_space": {"low": np.array([295]), "high": np.array([302])},
        }
    )


def deep_sea_treasure():
    """Its reward is a vector, and the package's wrapper weighs that into one number."""
    import mo_gymnasium

    env = mo_gymnasium.make("deep-sea-treasure-v0")
    return mo_gymnasium.wrappers.LinearReward(env, weight=np.array([0.8, 0.2]))
