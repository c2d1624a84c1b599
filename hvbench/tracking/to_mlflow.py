"""A run in MLflow, through its client."""

import contextlib
import hashlib
import io
import re
from pathlib import Path, PurePath
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from hvbench.analysis.findings import UNUSED_COLUMNS
from hvbench.checkpoints.describe import size_if_any
from hvbench.credentials import without_credentials
from hvbench.reports.publish import PLOTS_FOLDER, publish_report
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import Run, read_run
from hvbench.tracking import facts
from hvbench.tracking.destination import Destination, Sent
from hvbench.tracking.series import Series

_STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_MOST_KEY_LETTERS, _MOST_VALUE_LETTERS = 250, 6000
_SUMMARY = {"step_time": ("mean_s", "median_s", "p95_s"), "throughput": ("examples_per_s", "target_tokens_per_s")}


def _key(name: str) -> str:
    """MLflow takes only some letters, and only what is also a plain relative path."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) or "_" for part in name.split("/"))
    return "/".join(parts)[:_MOST_KEY_LETTERS]


class ToMlflow(Destination):
    name = "MLflow"

    def __init__(self, path: Path, job: str | None, run_name: str | None) -> None:
        server = hashlib.sha256(without_credentials(mlflow.get_tracking_uri()).rstrip("/").encode()).hexdigest()[:12]
        super().__init__(RunDirectory(path).mlflow / f"{server}.json")
        self._job, self._run_name = job, run_name
        self._client = mlflow.MlflowClient()
        self._described_launch: int | None = None

    def begin(self, run: Run) -> None:
        if self._described_launch == max(run.launches):
            return
        if not self._exists():
            self.sent = Sent(run_id=self._create(run))
            self.keep_record()
        params = [Param(_key(key), str(own)[:_MOST_VALUE_LETTERS]) for key, own in facts.parameters(run).items()]
        self._client.log_batch(self._id, params=params, tags=[RunTag(*tag) for tag in facts.tags(run).items()])
        self._client.update_run(self._id, status="RUNNING", name=self._run_name)
        self._described_launch = max(run.launches)

    @property
    def _id(self) -> str:
        assert self.sent.run_id
        return self.sent.run_id

    def _exists(self) -> bool:
        try:
            return bool(self.sent.run_id) and self._client.get_run(self._id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _create(self, run: Run) -> str:
        config, client = run.last.config, self._client
        job = self._job or config.get("tracking.job") or PurePath(run.last.preset or "hvbench").stem
        if (experiment := client.get_experiment_by_name(job)) is None:
            try:
                client.create_experiment(job)
            except MlflowException as error:  # Another run may have been quicker.
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            experiment = client.get_experiment_by_name(job)
        assert experiment
        started_ms = int(1000 * next(iter(run.launches.values())).started_s)
        name = self._run_name or config.get("tracking.run_name") or run.path.resolve().name
        return str(client.create_run(experiment.experiment_id, started_ms, run_name=name).info.run_id)

    def _write(self, series: list[Series]) -> None:
        points = [(_key(own.name), *point) for own in series for point in own.points()]
        self._client.log_batch(
            self._id, [Metric(key, value, int(1000 * at_s), step) for key, at_s, step, value in points]
        )

    def end(self, run: Run) -> str:
        client, ended_ms = self._client, int(1000 * (run.last.ended_s or 0))
        for file in facts.config_files(run):
            client.log_artifact(self._id, str(file))
        if run.last.status in _STATUSES:
            findings, _, page = publish_report(read_run(run.path, leave_out=UNUSED_COLUMNS), size_if_any(run.path))
            self._summarise(findings, ended_ms)
            if page:
                for ending in (".html", ".md", ".json"):
                    client.log_artifact(self._id, str(page.with_suffix(ending)))
                client.log_artifacts(self._id, str(run.path / PLOTS_FOLDER), PLOTS_FOLDER)
            with contextlib.redirect_stdout(io.StringIO()):  # It prints the server's address, password and all.
                client.set_terminated(self._id, _STATUSES[run.last.status], ended_ms)
        info = client.get_run(self._id).info
        experiment, store = (
            client.get_experiment(info.experiment_id).name,
            without_credentials(mlflow.get_tracking_uri()),
        )
        return f"run {info.run_name} ({self._id}) in experiment {experiment}, at {store}"

    def _summarise(self, findings: dict[str, Any], at_ms: int) -> None:
        steps = findings["run"]["steps"] or 0
        points = [(f"{part}/{key}", findings[part][key], steps) for part, keys in _SUMMARY.items() for key in keys]
        metrics = [Metric(key, value, at_ms, step) for key, value, step in points if value is not None]
        self._client.log_batch(self._id, metrics, tags=[RunTag("bottleneck", findings["bottleneck"]["cause"])])
