"""A rank's records, its host's sidecar, and their way to rank 0 when the hosts share no file system."""

import contextlib
import secrets
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hvbench.config.load import flatten
from hvbench.config.run import MonitorConfig
from hvbench.errors import ContactLost, Diverged, RunFailed, UserError, explain
from hvbench.monitors.sampler import Watch
from hvbench.monitors.sidecar import Sidecar
from hvbench.recording.hosts import agree_on_clock, describe_hosts
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir import tables
from hvbench.rundir.creation import write_launch
from hvbench.rundir.credentials import without_secrets
from hvbench.rundir.layout import RunDirectory, host_folder, launch_manifest, profile_folder, rank_log
from hvbench.rundir.manifest import Fault, Launch
from hvbench.terminal import say

SHIP_EVERY_S = 2.0
_MESSAGE_LETTERS = 500


class Recorder:
    """Constructing it, `ship` and `recording` are collective. A failure to record is reported once and ends nothing."""

    def __init__(self, peers: RankGroup, run: RunDirectory, number: int, monitor: MonitorConfig, **facts: Any) -> None:
        """Adds launch `number` to the run, with `facts` in its manifest. Rank 0 holds the run's lock."""
        self._peers, self.run, self._number, self._monitor = peers, run, number, monitor
        self._writing_launch = threading.Lock()
        self.clock, self._launch_folder = agree_on_clock(peers), run.launch(number)
        hosts, ranks = describe_hosts(peers, self.clock)
        measured = {"hosts": hosts, "ranks": ranks, "allreduce_latency_s": self.clock.barrier_s}
        names = {"controller": peers.controller, "collectives": peers.collectives}
        settings = {"config": flatten({"monitor": monitor.model_dump()})}
        self.launch = Launch(token=peers.from_chief(secrets.token_hex), **measured | names | settings | facts)
        peers.from_chief(self._write_launch)
        self._folder, spooled = peers.from_leader(lambda: self._choose_folder(self.launch.token))
        spools = peers.all_gather(str(self._folder) if spooled else None)
        for rank, spool in enumerate(spools):
            self.launch.hosts[peers.host_of_rank[rank]].spool = spool
        self.ships, self._owns_spool = any(spools), spooled and peers.rank == peers.leader
        self._shipped_bytes: dict[str, int] = {}
        self._shipped_s = time.monotonic()
        self._warned = False
        self._writers = {
            table: tables.TableWriter(self._folder, table, f"-rank-{peers.rank}" if table is tables.STEPS else "")
            for table in (tables.STEPS, tables.EVALUATIONS, tables.SAVES)
        }
        self._sidecar: Sidecar | None = None
        peers.while_waiting = self.ship
        self.log(f"Rank {peers.rank} of {peers.size} started")

    @property
    def profile_folder(self) -> Path:
        return profile_folder(self._launch_folder)

    def _start_sidecar(self, pids: Sequence[tuple[int, int]]) -> None:
        peers, launch = self._peers, self.launch
        if self._monitor.enabled and peers.rank == peers.leader:
            pids = [*pids, *((rank.rank, rank.pid) for rank in launch.ranks if rank.host == peers.host and rank.pid)]
            gpus = [gpu.index for gpu in launch.hosts[peers.host].gpus]
            scope = {"has_other_hosts": len(launch.hosts) > 1, "with_descendants": launch.source == "monitor"}
            watch = Watch(str(self._folder), self._monitor.period_s, self.clock.anchor_s, pids, gpus, **scope)
            with self._never_fatal():
                self._sidecar = Sidecar(watch)

    @contextlib.contextmanager
    def recording(
        self,
        explain_failure: Callable[[BaseException], RunFailed | None] = lambda _: None,
        pids: Sequence[tuple[int, int]] = (),
    ) -> Iterator[None]:
        """Samples the hosts, the ranks and `pids`. However the launch ends, short of a kill, the run says how."""
        launch = self.launch
        self._start_sidecar(pids)
        self.update_manifest()
        try:
            yield
            self._finish()
            if launch.status == "running":
                launch.status = "complete"
        except UserError as error:  # Raised on all ranks at once, so they can still talk.
            launch.status = "failed"
            launch.message = without_secrets(str(error))
            launch.diverged = isinstance(error, Diverged)
            self._finish()
            raise
        except BaseException as error:
            self.log(traceback.format_exc())
            self._stop_sidecar()
            known = explain_failure(error)
            launch.status = "failed"
            if known:
                launch.message = without_secrets(str(known))
            else:  # Hidden before it is cut, because half of a secret would not be recognised.
                launch.message = without_secrets(f"{type(error).__name__}: {error}")[:_MESSAGE_LETTERS]
            if launch.fault and (not known or isinstance(known, ContactLost)):
                launch.message = launch.fault.message
            if isinstance(error, KeyboardInterrupt):
                launch.status, launch.message = "stopped", None
            elif isinstance(error, SystemExit) and not error.code:
                launch.status, launch.message = "complete", None
            if known:
                raise type(known)(f"{launch.message} The logs are in {self._launch_folder}.") from None
            raise
        finally:
            launch.ended_s = self.clock.now_s()
            self.update_manifest()

    def update_manifest(self) -> None:
        if self._peers.is_chief:
            with self._never_fatal():
                self._write_launch()

    def record_fault(self, fault: Fault) -> None:
        """From any thread, and at once, because the launcher is about to kill this rank too."""
        launch, peers = self.launch, self._peers
        fault = fault.model_copy(update={"message": without_secrets(fault.message)})
        launch.fault, launch.status, launch.message, launch.ended_s = fault, "failed", fault.message, self.clock.now_s()
        self.log(fault.message)
        # A rank that is cut off takes rank 0 for silent, so only one on its host may say that.
        witnesses = [rank.rank for rank in launch.ranks[1:] if not launch.hosts[rank.host].spool]
        witnesses = [rank for rank in witnesses if fault.kind != "silent" or peers.host_of_rank[rank] == 0]
        if peers.is_chief or (fault.rank == 0 and fault.kind in ("killed", "silent") and witnesses[:1] == [peers.rank]):
            with self._never_fatal():
                self._write_launch()

    def _write_launch(self) -> None:
        with self._writing_launch:
            write_launch(self.run, self._number, self.launch)

    def _choose_folder(self, token: str) -> tuple[Path, bool]:
        with contextlib.suppress(OSError):
            if token.encode() in launch_manifest(self._launch_folder).read_bytes():
                folder = host_folder(self._launch_folder, self._peers.host)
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
                say(f"Warning: rank {self._peers.rank} is losing records, and goes on. {explain(error)}")

    def record(self, table: tables.Table, row: tables.Row) -> None:
        with self._never_fatal():
            self._writers[table].append([row])

    def log(self, text: str) -> None:
        with self._never_fatal(), rank_log(self._folder, self._peers.rank).open("ab") as file:
            file.write(f"{without_secrets(text)}\n".encode(errors="backslashreplace"))

    def announce(self, text: str) -> None:
        """Into rank 0's log and onto the screen."""
        if self._peers.is_chief:
            self.log(text)
            say(text)

    def sample_now(self) -> None:
        if self._sidecar:
            self._sidecar.sample_now()

    def wants_to_ship(self) -> bool:
        return self.ships and self._peers.is_chief and time.monotonic() - self._shipped_s >= SHIP_EVERY_S

    def ship(self) -> None:
        if not self.ships:
            return
        self._shipped_s = time.monotonic()
        new: dict[str, bytes] = {}
        with self._never_fatal():
            for path in self._folder.iterdir() if self._owns_spool else ():
                with path.open("rb") as file:
                    file.seek(self._shipped_bytes.get(path.name, 0))
                    new[path.name] = file.read()
                    self._shipped_bytes[path.name] = file.tell()
        for rank, files in enumerate(self._peers.gather(new)):
            for name, content in files.items():
                folder = host_folder(self._launch_folder, self._peers.host_of_rank[rank])
                with self._never_fatal():
                    folder.mkdir(exist_ok=True)
                    with (folder / name).open("ab") as output:
                        output.write(content)

    def _stop_sidecar(self) -> None:
        if self._sidecar:
            self._sidecar.stop()
            self._sidecar = None

    def _finish(self) -> None:
        self._peers.run_on_all_ranks(self._stop_sidecar)
        self.ship()
        for writer in self._writers.values():
            writer.close()
        # The spool is the only copy of anything that rank 0 could not write.
        if not self._peers.count(self._warned) and self._owns_spool:
            shutil.rmtree(self._folder, ignore_errors=True)
