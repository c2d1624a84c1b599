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
from hvbench.errors import UserError
from hvbench.reports.publish import publish_report
from hvbench.rundir.credentials import without_credentials
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, read_manifest
from hvbench.rundir.reader import Run, read_run
from hvbench.tracking import facts
from hvbench.tracking.destination import Destination, Sent
from hvbench.tracking.series import Series

_STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LAST_LAUNCH_TAG = "last_launch"
_MOST_KEY_LETTERS, _MOST_VALUE_LETTERS = 250, 6000
_SUMMARY = {"step_time": ("mean_s", "median_s", "p95_s"), "throughput": ("examples_per_s", "target_tokens_per_s")}


def _key(name: str) -> str:
    """MLflow takes only some letters, and only what is also a plain relative path."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) or "_" for part in name.split("/"))
    return "/".join(parts)[:_MOST_KEY_LETTERS]


def _started_ms(run: Run) -> int:
    return int(1000 * run.launches[min(run.launches)].started_s)


def _mark_of(launch: Launch) -> str:
    return hashlib.sha256(launch.token.encode()).hexdigest()[:16]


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
        if not self._is_this_runs(run):
            self.sent = Sent(run_id=self._create(run))
            self.keep_record()
        params = [Param(_key(key), str(own)[:_MOST_VALUE_LETTERS]) for key, own in facts.parameters(run).items()]
        tags = facts.tags(run) | {_LAST_LAUNCH_TAG: _mark_of(run.last)}
        self._client.log_batch(self._id, params=params, tags=[RunTag(*tag) for tag in tags.items()])
        self._client.update_run(self._id, status="RUNNING", name=self._run_name)
        self._described_launch = max(run.launches)

    @property
    def _id(self) -> str:
        assert self.sent.run_id
        return self.sent.run_id

    def _is_this_runs(self, run: Run) -> bool:
        """Whether the MLflow run on record is there to be continued. The record is copied with a run directory."""
        if not self.sent.run_id:
            return False
        try:
            remote = self._client.get_run(self._id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        if remote.info.lifecycle_stage != "active" or remote.info.start_time != _started_ms(run):
            return False
        last_launch = remote.data.tags.get(_LAST_LAUNCH_TAG)
        if last_launch and last_launch not in map(_mark_of, run.launches.values()):
            return False  # A copy of the run has gone another way there.
        return not self._is_copy_of(Path(remote.data.tags.get("run_dir", run.path)))

    def _is_copy_of(self, original: Path) -> bool:
        """A run that was moved has left nothing behind, and keeps its MLflow run."""
        record = RunDirectory(original).mlflow / self._record.name
        try:
            return not record.parent.samefile(self._record.parent) and read_manifest(record, Sent).run_id == self._id
        except (OSError, UserError):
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
        name = self._run_name or config.get("tracking.run_name") or run.path.resolve().name
        return str(client.create_run(experiment.experiment_id, _started_ms(run), run_name=name).info.run_id)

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
            published = publish_report(read_run(run.path, leave_out=UNUSED_COLUMNS), size_if_any(run.path))
            self._summarise(published.findings, ended_ms)
            for file in published.files:
                client.log_artifact(self._id, str(file), None if file.parent == run.path else file.parent.name)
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
