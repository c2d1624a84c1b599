"""The newest samples in Prometheus's text format, read from the ends of the sidecar's files."""

import contextlib
import csv
import http.server
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from hvbench.errors import UserError, explain
from hvbench.rundir import tables

_TAIL_BYTES = 1 << 16
_SERVED = [table for table in tables.TABLES if "step" not in table.columns]
_PREFIXES = {"gpus": "gpu", "nics": "nic", "processes": "process", "connections": "tcp", "energy": "cpu"}
# Prometheus wants base units, spelt out. suffix: (its name there, factor)
_UNITS = {
    "_s": ("_seconds", 1),
    "_w": ("_watts", 1),
    "_j": ("_joules", 1),
    "_c": ("_celsius", 1),
    "_mhz": ("_hertz", 1e6),
    "_pct": ("_ratio", 0.01),
}


def _newest_rows(path: Path) -> list[dict[str, str]]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        header = file.readline()
        file.seek(max(len(header), path.stat().st_size - _TAIL_BYTES) - 1 if header else 0)
        lines = (header + b"".join(file.read().splitlines(keepends=True)[1:])).decode(errors="replace").split("\n")[:-1]
        rows = list(csv.DictReader(lines))
        return [row for row in rows if row["time_s"] == rows[-1]["time_s"]]
    return []


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def metrics(folder: Path) -> Iterator[str]:
    """A reading that was not taken is left out."""
    for table in _SERVED:
        rows = _newest_rows(folder / f"{table.name}.csv")
        for column in table.columns:
            taken = [row for row in rows if row.get(column)]
            if not taken or column == table.key or column in tables.TEXT_COLUMNS:
                continue
            if column == "time_s" and table is not tables.CPU:
                continue
            suffix = "_" + column.rpartition("_")[2]
            unit, factor = _UNITS.get(suffix, (suffix, 1))
            name = f"hvbench_{_PREFIXES.get(table.name, table.name)}_" + (
                column.removesuffix(suffix) + unit if "_" in column else column
            )
            name = "hvbench_last_sample_timestamp_seconds" if column == "time_s" else name
            is_counter = column in table.counters
            name += "_total" * is_counter
            yield f"# HELP {name} Column {column} of the table {table.name}.\n"
            yield f"# TYPE {name} {'counter' if is_counter else 'gauge'}\n"
            for row in taken:
                label = f"{{{table.key}={_quoted(row[table.key])}}}" if table.key else ""
                yield f"{name}{label} {float(row[column]) * factor:.16g}\n"


class MetricsServer(http.server.ThreadingHTTPServer):
    """Binds at once, so that a port in use is found before any work starts."""

    folder: Path

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
            raise UserError(f"--prometheus {address} is neither PORT nor ADDRESS:PORT. Write it like 9477.")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host.strip("[]") or "127.0.0.1", int(port)), _Handler)
        except OSError as error:
            raise UserError(f"Cannot serve metrics at {address}: {explain(error)}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    def serve(self, folder: Path) -> None:
        self.folder = folder
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(404, "The metrics are at /metrics")
            return
        body = "".join(metrics(self.server.folder)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        """Standard error is the monitored command's."""
