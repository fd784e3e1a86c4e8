"""Removes local folder names from policy-only files, which are the ones that people share."""

import re
from typing import Any

from tenon.settings.sources import SOURCE_SETTINGS

# Matches the folders of an absolute path or a script, but not an id such as ALE/Pong-v5.
_FOLDERS = re.compile(r"^(?:(?:[A-Za-z]:)?[/\\~].*[/\\]|/|.*[/\\](?=[^/\\]+\.py[cw]?:))")


def without_folders(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Returns the snapshot with its absolute paths shortened to file names."""
    environment = _shortened(snapshot["environment"], "name", "wrappers")
    if partial := environment["partial"]:
        environment["partial"] = [without_folder(partial[0]), partial[1]]
    seats = [_shortened(seat, "name", "origin") for seat in snapshot["seats"]]
    for seat in (seat for seat in seats if "settings" in seat):
        seat["settings"] = _shortened(seat["settings"], *SOURCE_SETTINGS)
    return _shortened(snapshot, "started_from") | {"environment": environment, "seats": seats}


def without_folder(value: Any) -> Any:
    """Shortens `/home/me/plant.py:Plant` to `plant.py:Plant`, in a list too."""
    if isinstance(value, list):
        return list(map(without_folder, value))
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def _shortened(entries: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: without_folder(each) if key in keys else each for key, each in entries.items()}
