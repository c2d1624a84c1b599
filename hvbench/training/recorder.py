"""A rank's records, its host's sidecar, and their way to rank 0 when the hosts share no file system."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hvbench import quiet_tensorflow
from hvbench.config.run import MonitorConfig
from hvbench.errors import explain
from hvbench.monitors.sampler import Watch
from hvbench.monitors.sidecar import Sidecar
from hvbench.rundir import tables
from hvbench.rundir.layout import host_folder, launch_manifest, rank_log
from hvbench.rundir.manifest import Launch
from hvbench.terminal import say
from hvbench.training.cluster import Cluster
from hvbench.training.hosts import Clock

_SHIP_EVERY_S = 2.0


class Recorder:
    """Constructing it, `ship` and `finish` are collective. A failure to record is reported once and ends nothing."""

    def __init__(
        self, cluster: Cluster, clock: Clock, launch_folder: Path, launch: Launch, config: MonitorConfig
    ) -> None:
        self._cluster, self.clock, self._launch_folder = cluster, clock, launch_folder
        self._folder, spooled = cluster.from_leader(lambda: self._choose_folder(launch.token))
        spools = cluster.all_gather(str(self._folder) if spooled else None)
        for rank, spool in enumerate(spools):
            launch.hosts[cluster.host_of_rank[rank]].spool = spool
        self._any_spool, self._owns_spool = any(spools), spooled and cluster.rank == cluster.leader
        self._shipped_bytes: dict[str, int] = {}
        self._shipped_s = time.monotonic()
        self._warned = False
        self._writers = {
            table: tables.TableWriter(self._folder, table, f"-rank-{cluster.rank}" if table is tables.STEPS else "")
            for table in (tables.STEPS, tables.EVALUATIONS, tables.SAVES)
        }
        self._sidecar: Sidecar | None = None
        if config.enabled and cluster.rank == cluster.leader:
            pids = [(rank.rank, rank.pid) for rank in launch.ranks if rank.host == cluster.host]
            gpus = [gpu.index for gpu in launch.hosts[cluster.host].gpus]
            with self._never_fatal():
                self._sidecar = Sidecar(Watch(str(self._folder), config.period_s, clock.anchor_s, pids, gpus))
        cluster.while_waiting = self.ship
        self.log("".join(quiet_tensorflow.held_back) + f"Rank {cluster.rank} of {cluster.size} started")

    def _choose_folder(self, token: str) -> tuple[Path, bool]:
        with contextlib.suppress(OSError):
            if token.encode() in launch_manifest(self._launch_folder).read_bytes():
                folder = host_folder(self._launch_folder, self._cluster.host)
                folder.mkdir(exist_ok=True)
                return folder, False
        return Path(tempfile.mkdtemp(prefix="hvbench-spool-")), True

    @contextlib.contextmanager
    def _never_fatal(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                self._warned = True
                say(f"Warning: rank {self._cluster.rank} is losing records, and trains on. {explain(error)}")

    def record(self, table: tables.Table, row: tables.Row) -> None:
        with self._never_fatal():
            self._writers[table].append([row])

    def log(self, text: str) -> None:
        with self._never_fatal(), rank_log(self._folder, self._cluster.rank).open("ab") as file:
            file.write(f"{text}\n".encode(errors="backslashreplace"))

    def announce(self, text: str) -> None:
        """Into rank 0's log and onto the screen."""
        if self._cluster.is_chief:
            self.log(text)
            say(text)

    def sample_now(self) -> None:
        if self._sidecar:
            self._sidecar.sample_now()

    def wants_to_ship(self) -> bool:
        return self._any_spool and self._cluster.is_chief and time.monotonic() - self._shipped_s >= _SHIP_EVERY_S

    def ship(self) -> None:
        if not self._any_spool:
            return
        self._shipped_s = time.monotonic()
        new: dict[str, bytes] = {}
        with self._never_fatal():
            for path in self._folder.iterdir() if self._owns_spool else ():
                with path.open("rb") as file:
                    file.seek(self._shipped_bytes.get(path.name, 0))
                    new[path.name] = file.read()
                    self._shipped_bytes[path.name] = file.tell()
        for rank, files in enumerate(self._cluster.gather(new)):
            for name, content in files.items():
                folder = host_folder(self._launch_folder, self._cluster.host_of_rank[rank])
                with self._never_fatal():
                    folder.mkdir(exist_ok=True)
                    with (folder / name).open("ab") as output:
                        output.write(content)

    def stop_sidecar(self) -> None:
        if self._sidecar:
            self._sidecar.stop()
            self._sidecar = None

    def finish(self) -> None:
        self._cluster.together(self.stop_sidecar)
        self.ship()
        for writer in self._writers.values():
            writer.close()
        # The spool is the only copy of anything that rank 0 could not write.
        if not self._cluster.count(self._warned) and self._owns_spool:
            shutil.rmtree(self._folder, ignore_errors=True)
