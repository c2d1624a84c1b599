"""A run in MLflow, through its client."""

import contextlib
import hashlib
import io
import re
from pathlib import Path, PurePath

import mlflow
from mlflow import entities
from mlflow.exceptions import MlflowException

from hvbench.config.credentials import without_credentials
from hvbench.errors import UserError
from hvbench.reports.run.publish import publish_report
from hvbench.reports.wording.report import WordedReport
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, read_manifest
from hvbench.rundir.reader import Run
from hvbench.tracking import facts
from hvbench.tracking.destination import Destination, Sent
from hvbench.tracking.metrics import Metric

_END_STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LAST_LAUNCH_TAG = "last_launch"
_MAX_KEY_LETTERS = 250
_MAX_VALUE_LETTERS = 6000


def _key(name: str) -> str:
    """The name as MLflow takes it: with only some letters, and as a plain relative path."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) or "_" for part in name.split("/"))
    return "/".join(parts)[:_MAX_KEY_LETTERS]


def _milliseconds(time_s: float) -> int:
    return int(1000 * time_s)


def _started_ms(run: Run) -> int:
    return _milliseconds(run.launches[min(run.launches)].started_s)


def _launch_digest(launch: Launch) -> str:
    """A text that identifies a launch without giving away its token."""
    return hashlib.sha256(launch.token.encode()).hexdigest()[:16]


def _server_address() -> str:
    return without_credentials(mlflow.get_tracking_uri())


class ToMlflow(Destination):
    name = "MLflow"

    def __init__(self, path: Path, job: str | None, run_name: str | None) -> None:
        server_digest = hashlib.sha256(_server_address().rstrip("/").encode()).hexdigest()[:12]
        super().__init__(RunDirectory(path).mlflow / f"{server_digest}.json")
        self._job = job
        self._run_name = run_name
        self._client = mlflow.MlflowClient()
        self._described_launch: int | None = None

    def begin(self, run: Run) -> None:
        if self._described_launch == max(run.launches):
            return
        if not self._can_continue(run):
            self.sent = Sent(run_id=self._create_run(run))
            self.save_record()
        parameters = [
            entities.Param(_key(name), str(value)[:_MAX_VALUE_LETTERS]) for name, value in facts.parameters(run).items()
        ]
        tag_values = facts.tags(run) | {_LAST_LAUNCH_TAG: _launch_digest(run.last)}
        tags = [entities.RunTag(name, value) for name, value in tag_values.items()]
        self._client.log_batch(self._run_id, params=parameters, tags=tags)
        self._client.update_run(self._run_id, status="RUNNING", name=self._run_name)
        self._described_launch = max(run.launches)

    @property
    def _run_id(self) -> str:
        assert self.sent.run_id
        return self.sent.run_id

    def _can_continue(self, run: Run) -> bool:
        """Whether the MLflow run on record exists and is this run's. The record is copied with a run directory."""
        if not self.sent.run_id:
            return False
        try:
            remote = self._client.get_run(self._run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        if remote.info.lifecycle_stage != "active" or remote.info.start_time != _started_ms(run):
            return False
        last_launch = remote.data.tags.get(_LAST_LAUNCH_TAG)
        if last_launch and last_launch not in map(_launch_digest, run.launches.values()):
            return False  # A copy of the run has gone another way there.
        return not self._is_copy_of(Path(remote.data.tags.get("run_dir", run.path)))

    def _is_copy_of(self, original: Path) -> bool:
        """Whether `original` is another folder with the same MLflow run. A run that was moved leaves none behind."""
        record = RunDirectory(original).mlflow / self._record.name
        try:
            if record.parent.samefile(self._record.parent):
                return False
            return read_manifest(record, Sent).run_id == self._run_id
        except (OSError, UserError):
            return False

    def _create_run(self, run: Run) -> str:
        config = run.last.config
        job = self._job or config.get("tracking.job") or PurePath(run.last.preset or "hvbench").stem
        name = self._run_name or config.get("tracking.run_name") or run.path.resolve().name
        created = self._client.create_run(self._experiment_id(job), _started_ms(run), run_name=name)
        return str(created.info.run_id)

    def _experiment_id(self, name: str) -> str:
        """Creates the experiment if there is none of that name."""
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run may have been quicker.
                    raise
            experiment = self._client.get_experiment_by_name(name)
        assert experiment
        return experiment.experiment_id

    def _write(self, metrics: list[Metric]) -> None:
        points = []
        for metric in metrics:
            key = _key(metric.name)
            for point in metric.points():
                points.append(entities.Metric(key, point.value, _milliseconds(point.time_s), point.step))
        self._client.log_batch(self._run_id, points)

    def end(self, run: Run) -> str:
        for file in facts.config_files(run):
            self._client.log_artifact(self._run_id, str(file))
        if run.last.status in _END_STATUSES:
            ended_ms = _milliseconds(run.last.ended_s or 0)
            self._send_report(run.path, ended_ms)
            with contextlib.redirect_stdout(io.StringIO()):  # It prints the server's address, password and all.
                self._client.set_terminated(self._run_id, _END_STATUSES[run.last.status], ended_ms)
        info = self._client.get_run(self._run_id).info
        experiment = self._client.get_experiment(info.experiment_id)
        return f"run {info.run_name} ({self._run_id}) in experiment {experiment.name}, at {_server_address()}"

    def _send_report(self, path: Path, ended_ms: int) -> None:
        published = publish_report(path)
        self._send_summary(published.report, ended_ms)
        for file in published.files:
            folder = None if file.parent == path else file.parent.name
            self._client.log_artifact(self._run_id, str(file), folder)

    def _send_summary(self, worded: WordedReport, ended_ms: int) -> None:
        report = worded.facts
        figures = {
            "step_time/mean_s": report.step_time.mean_s,
            "step_time/median_s": report.step_time.median_s,
            "step_time/p95_s": report.step_time.p95_s,
            "throughput/examples_per_s": report.throughput.examples_per_s,
            "throughput/target_tokens_per_s": report.throughput.target_tokens_per_s,
        }
        steps = report.run.steps or 0
        points = [entities.Metric(key, value, ended_ms, steps) for key, value in figures.items() if value is not None]
        tags = [entities.RunTag("bottleneck", worded.verdict.main.cause)]
        self._client.log_batch(self._run_id, points, tags=tags)
