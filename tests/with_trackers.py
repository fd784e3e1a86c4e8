"""The callbacks of docs/checkpoints.md, against the real packages, which stay offline."""

import re
from pathlib import Path

import pytest

MLFLOW, WANDB = re.findall(
    r"```py\n(.*?)```", (Path(__file__).parents[1] / "docs/checkpoints.md").read_text("utf-8"), re.S
)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'mlflow.db'}",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path)),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def test_mlflow_has_the_settings_and_each_iteration():
    exec(MLFLOW, names := {})
    run = names["mlflow"].last_active_run()
    assert run.data.params["gamma"] == "0.99"
    curve = names["mlflow"].MlflowClient().get_metric_history(run.info.run_id, "episode_return")
    assert [point.step for point in curve] == list(range(1024, 10241, 1024))


def test_wandb_has_the_settings_and_the_last_metrics():
    exec(WANDB + "    kept = run.config['gamma'], run.summary['steps']\n", names := {})
    assert names["kept"] == (0.99, 10240)
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"episode_return" in log.read_bytes()
