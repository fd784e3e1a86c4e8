"""Says how an observation differs from those that the policy trained on."""

from tenon.replay.trajectory import View
from tenon.spaces.interface import Interface


def complaint(interface: Interface, shown: View) -> str | None:
    """Describes the first unfamiliar row of a view as the network gets it, or returns None."""
    if (record := interface.experience.record) is None:
        return None
    features = interface.features(shown.observation)
    if (is_familiar := record.is_familiar(features)).all():
        return None
    row, names = is_familiar.argmin(), interface.readings.names
    if (is_in_range := record.is_in_range(features)[row]).all():
        how = "Each reading is in its usual range, but they never came together so"
    else:
        n = is_in_range.argmin()
        name, (low, high) = names[n] if n < len(names) else "the last action", record.seen_range(n)
        how = f"In it, {name} is {features[row, n]:.6g}, and was from {low:.4g} to {high:.4g}"
    then = "The baseline acts alone" if interface.baseline else "The action may be unfit"
    return (
        f"The policy has not trained on an observation like this one. {how}. {then} on such "
        "observations. Check the sensors, or train on these conditions too. This is said once, and "
        "inspect(observation)['familiar'] tells it at every step."
    )
