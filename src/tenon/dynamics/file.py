"""A model's file, which has the checkpoints' format."""

from pathlib import Path

from tenon import checkpoint
from tenon.dynamics.columns import Columns
from tenon.dynamics.ensemble import Ensemble, Predictor
from tenon.dynamics.feedback import Feedback
from tenon.dynamics.fitted import Fitted
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.plant import Plant
from tenon.dynamics.report import Report
from tenon.dynamics.rows import Rows
from tenon.dynamics.structure import Structure
from tenon.dynamics.support import Support
from tenon.spaces import description
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord


def write(path: Path, fitted: Fitted) -> None:
    plant, table = fitted.plant, fitted.plant.columns.table
    snapshot = {
        "spaces": {x: description.describe(y) for x, y in plant.columns.spaces._asdict().items()},
        "table": table and table._replace(options={})._asdict(),
        "rows": plant.rows._asdict(),
        "structure": plant.structure.snapshot(),
        "ensemble": plant.predictor.ensemble._asdict(),
        "bounds": plant.predictor[1:],
        "support": fitted.support.snapshot(),
        "learnt": {name: each.snapshot() for name, each in fitted.learnt.items()},
        "needs": fitted.needs,
        "episode_steps": fitted.episode_steps,
        "feedback": tuple(fitted.feedback),
        "report": fitted.report.snapshot(),
    }
    checkpoint.write(path, snapshot, kind=checkpoint.MODEL)


def read(path: Path) -> Fitted:
    saved = checkpoint.read(path, checkpoint.MODEL)
    with checkpoint.blaming_damage(path):
        table = saved["table"] and TableRecord(**saved["table"])
        plant = Plant(
            Columns(SpacePair.restore(saved["spaces"]), table),
            Rows(**saved["rows"]),
            Structure.restore(saved["structure"]),
            Predictor(Ensemble(**saved["ensemble"]), *saved["bounds"]),
        )
        return Fitted(
            plant,
            Support.restore(saved["support"]),
            {name: Learnt.restore(each) for name, each in saved["learnt"].items()},
            list(saved["needs"]),
            int(saved["episode_steps"]),
            Feedback(*saved["feedback"]),
            Report.restore(saved["report"]),
        )
