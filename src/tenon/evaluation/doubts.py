"""Says when an evaluation in a fitted model can't be believed."""

from collections.abc import Mapping, Sequence

from tenon.dynamics.objective import UNSUPPORTED

MOST_UNSUPPORTED = 0.02
"""The share of the steps that may lie outside what the log supports."""
CLIPPED = "The model can't tell this score, since"


def doubt_about(
    totals: Mapping[str, Sequence[float]], lengths: Sequence[float], clipped: float = 0.0
) -> str:
    """Returns why the model can't tell a player's score, or "" if it can.

    `clipped` is the share of a rule's actions that lay outside the model's action space.
    """
    if clipped > MOST_UNSUPPORTED:
        return (
            f"{CLIPPED} {clipped:.0%} of the actions were outside its bounds. "
            "If the actuator reaches further than in the log, give from_table bounds."
        )
    if (share := sum(totals[UNSUPPORTED]) / sum(lengths)) > MOST_UNSUPPORTED:
        return (
            f"The model can't tell this score: the log doesn't support {share:.1%} of its steps. "
            "Keep the policy nearer to the log, as with max_change or a limit on action_change, or "
            "log larger moves."
        )
    return ""
