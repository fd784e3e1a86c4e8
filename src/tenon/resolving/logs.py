"""Finds the log that a request's defaults follow, and takes a sample of it."""

import warnings
from typing import Any

from tenon.datasets.demonstrations.demonstrations import from_setting
from tenon.datasets.demonstrations.fitting import sample_of
from tenon.datasets.variation import Sample
from tenon.errors import TenonError, TenonWarning
from tenon.settings import Settings
from tenon.settings.declaring import by_name
from tenon.settings.imitation import BC
from tenon.spaces.interface import Interface


def log_in(request: Settings) -> Any:
    """Returns `data` or BC's demonstrations, or None if `handover_steps=None` turns caution off."""
    values = by_name(request)
    log = values.get("demonstrations" if isinstance(request, BC) else "data")
    return None if values.get("handover_steps", "auto") is None else log


def sample_from(log: Any, interface: Interface) -> Sample | None:
    # The learner reads the log again, and it reports whatever is wrong with it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TenonWarning)
        try:
            return sample_of(from_setting(log), interface)
        except TenonError:
            return None
