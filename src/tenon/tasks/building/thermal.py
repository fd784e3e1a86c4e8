"""Models five zones as a network of heat capacities and conductances, in SI units.

Each zone has 35 m², and two nodes: its air, and the mass of its walls and floor. The figures follow
ISO 13790's defaults. Temperatures are `[..., node]`, with all the air nodes first.
"""

import numpy as np

ZONES = ("north", "east", "south", "west", "core")
STEP_SECONDS = 900.0

CAPACITIES = np.repeat([126e3, 5.78e6], len(ZONES))
TO_OUTDOORS = np.array([43, 43, 43, 43, 10, 2.2, 2.2, 2.2, 2.2, 2.2])
"""Each node's conductance to outdoors, in W/K. The core zone has a roof but no outer wall."""
_AIR_TO_MASS = 303.0
_TO_THE_CORE = 30.0


def _conductances() -> np.ndarray:
    """Returns the matrix G in C dT/dt = -G (T - T_outdoors) + heat."""
    count, links = len(ZONES), np.zeros((len(CAPACITIES),) * 2)
    links[range(count), range(count, 2 * count)] = _AIR_TO_MASS
    links[: count - 1, count - 1] = _TO_THE_CORE
    links += links.T
    return np.diag(links.sum(1) + TO_OUTDOORS) - links


def _exact_step() -> tuple[np.ndarray, np.ndarray]:
    """Returns the exact one-step matrices for temperature decay and for constant heat input.

    The air settles within minutes, so a step of Euler's method would diverge.
    """
    root = np.sqrt(CAPACITIES)
    rates, modes = np.linalg.eigh(_conductances() / np.outer(root, root))
    left = (modes * np.exp(-rates * STEP_SECONDS)) @ modes.T
    added = (modes * -np.expm1(-rates * STEP_SECONDS) / rates) @ modes.T
    return left * root[:, None] / root, added / np.outer(root, root)


_LEFT, _ADDED = _exact_step()
AIR, MASS = np.s_[..., : len(ZONES)], np.s_[..., len(ZONES) :]
_WATTS_PER_KELVIN = 1 / np.diag(_ADDED)[AIR]


def coasted(temperatures: np.ndarray, outdoors: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Returns the temperatures a step later, with no heating, cooling or ventilation.

    Each zone gets only its `gains`, half of which are radiated to its mass.
    """
    heat = np.concatenate([gains, gains], axis=-1) / 2
    return outdoors + (temperatures - outdoors) @ _LEFT + heat @ _ADDED


def heated(temperatures: np.ndarray, watts: np.ndarray) -> np.ndarray:
    """Adds to a step's final temperatures the effect of constant `watts` in each zone's air."""
    return temperatures + watts @ _ADDED[: len(ZONES)]


def watts_to_reach(target: float, temperatures: np.ndarray) -> np.ndarray:
    """Returns the watts that bring each zone's air to `target`, ignoring other zones' heating."""
    return (target - temperatures[AIR]) * _WATTS_PER_KELVIN
