"""The hook that keeps the tracebacks of a simulator's failures in the run's folder."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tenon.envs.failures import LOG
from tenon.training.hooks import Callback
from tenon.training.layout import FAILURES


@contextmanager
def logging_failures(folder: Path, target: int) -> Iterator[Callback]:
    with closing(logging.FileHandler(folder / FAILURES, encoding="utf-8", delay=True)) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        LOG.addHandler(handler)
        try:
            yield lambda metrics: None
        finally:
            LOG.removeHandler(handler)
