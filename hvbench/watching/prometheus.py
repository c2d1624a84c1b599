"""A monitored host's newest samples, and its run's open alerts, as Prometheus metrics from `monitor`'s process."""

import http.server
import math
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self, get_args

import pandas as pd
from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hvbench.errors import UserError, explain
from hvbench.rundir import tables
from hvbench.rundir.follow import RunFollower, Window
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import AlertName, Launch

# The tables that are served, and the word that follows `hvbench_` in the names of their metrics.
_PREFIXES = {
    tables.CPU: "cpu",
    tables.CGROUP: "cgroup",
    tables.PROCESSES: "process",
    tables.DISK: "disk",
    tables.NICS: "nic",
    tables.INFINIBAND: "infiniband",
    tables.CONNECTIONS: "tcp",
    tables.GPUS: "gpu",
    tables.ENERGY: "cpu",
    tables.SIDECAR: "sidecar",
}


class _Unit(NamedTuple):
    suffix: str
    factor: float = 1.0


# Prometheus wants base units, spelt out. The keys are the suffixes of our columns.
_UNITS = {
    "_s": _Unit("_seconds"),
    "_w": _Unit("_watts"),
    "_j": _Unit("_joules"),
    "_c": _Unit("_celsius"),
    "_mhz": _Unit("_hertz", 1e6),
    "_pct": _Unit("_ratio", 0.01),
}
_LAST_SAMPLE = "hvbench_last_sample_timestamp_seconds"
_LAST_PORT = 65_535


class SampleCollector(Collector):
    """Gives a metric for each numeric column of the sample tables. A reading that was not taken is left out."""

    def __init__(self, run_path: Path) -> None:
        self._directory = RunDirectory(run_path)
        self._follower = RunFollower(run_path, Window(), only=_PREFIXES)
        self._lock = threading.Lock()  # Each request has a thread of its own.

    def collect(self) -> Iterator[Metric]:
        if not self._directory.manifest.exists():
            return
        with self._lock:
            run = self._follower.read()
        yield _alerts_metric(run.last)
        for table in _PREFIXES:
            samples = run[table]
            samples = samples[samples["host"] == run.last.hosts[0].name]
            newest = samples[samples["time_s"] == samples["time_s"].max()]
            for column in _served_columns(table):
                if newest[column].notna().any():
                    yield _metric(table, column, newest)


def _alerts_metric(launch: Launch) -> Metric:
    metric = GaugeMetricFamily("hvbench_alert", "The number of open alerts of a kind.", labels=["kind"])
    open_kinds = [alert.kind for alert in launch.alerts if alert.closed_s is None]
    for kind in get_args(AlertName):
        metric.add_metric([kind], open_kinds.count(kind))
    return metric


def _served_columns(table: tables.Table) -> list[str]:
    left_out = {table.key, *tables.TEXT_COLUMNS}
    if table is not tables.CPU:  # One table's time is enough to show that sampling goes on.
        left_out.add("time_s")
    return [column for column in table.columns if column not in left_out]


def _name_and_factor(table: tables.Table, column: str) -> tuple[str, float]:
    """The name of a column's metric, and the factor that brings its values to the metric's unit."""
    if column == "time_s":
        return _LAST_SAMPLE, 1.0
    name = f"hvbench_{_PREFIXES[table]}_{column}"
    for suffix, unit in _UNITS.items():
        if column.endswith(suffix):
            return name.removesuffix(suffix) + unit.suffix, unit.factor
    return name, 1.0


def _metric(table: tables.Table, column: str, rows: pd.DataFrame) -> Metric:
    name, factor = _name_and_factor(table, column)
    label_names = [table.key] if table.key else []
    kind = CounterMetricFamily if column in table.counters else GaugeMetricFamily
    metric = kind(name, f"Column {column} of the table {table.name}.", labels=label_names)
    for row in rows.to_dict("records"):
        if not math.isnan(row[column]):
            labels = [_label_text(row[label]) for label in label_names]
            # Rounded, or 57% would be served as 0.5700000000000001.
            metric.add_metric(labels, round(row[column] * factor, 12))
    return metric


def _label_text(key: str | float) -> str:
    """An interface has a name. A rank's or a GPU's number is read as a float."""
    return key if isinstance(key, str) else f"{key:.0f}"


class _Handler(MetricsHandler):
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == "/metrics":
            super().do_GET()
        else:
            self.send_error(404, "The metrics are at /metrics")


class MetricsServer(http.server.ThreadingHTTPServer):
    """Answers inside a `with` block. It binds at once, so that a port in use is found before any work starts."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) <= _LAST_PORT):
            raise UserError(f"--prometheus {address} is neither PORT nor ADDRESS:PORT. Write it like 9477.")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._registry = CollectorRegistry()
        try:
            super().__init__((host.strip("[]") or "127.0.0.1", int(port)), _Handler.factory(self._registry))
        except OSError as error:
            raise UserError(f"Cannot serve metrics at {address}: {explain(error)}") from None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{port}/metrics"

    def serve(self, run_path: Path) -> None:
        """Makes the server answer with this run's newest samples."""
        self._registry.register(SampleCollector(run_path))
