"""What one rank writes of a launch: its tables, its log and, on rank 0, the manifest."""

import contextlib
import functools
import secrets
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hvbench.config.credentials import without_secrets
from hvbench.config.load import flatten
from hvbench.config.run import MonitorConfig
from hvbench.errors import ContactLost, Diverged, RunFailed, UserError, explain
from hvbench.monitors.sampler import Watch
from hvbench.probe.step_timer import StepTimer
from hvbench.recording.hosts import allreduce_latency_s, describe_hosts
from hvbench.recording.launch_link import LaunchLink
from hvbench.recording.meeting import network_name
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir import tables
from hvbench.rundir.creation import write_launch
from hvbench.rundir.layout import RunDirectory, host_folder, profile_folder, rank_log
from hvbench.rundir.manifest import Fault, Launch
from hvbench.terminal import say, shell_words

_MESSAGE_LETTERS = 500
# How long a rank that has ended its recording waits for the others, and for their hosts' last records.
_OTHERS_END_S = 60.0
_OTHERS_END_AFTER_ERROR_S = 15.0


class Recorder:
    """Constructing it is collective, and nothing else is. A failure to record is reported once and ends nothing."""

    def __init__(self, group: RankGroup, run: RunDirectory, number: int, monitor: MonitorConfig, **facts: Any) -> None:
        """Adds launch `number` to the run, with `facts` in its manifest. Rank 0 holds the run's lock."""
        self.run = run
        self._group = group
        self._number = number
        self._monitor = monitor
        self._launch_folder = run.launch(number)
        self._writing_launch = threading.Lock()
        self._has_warned = False

        self.launch = _describe_launch(group, monitor, facts)
        group.from_chief(self._write_launch)
        self.link = LaunchLink(group, self._launch_folder, self.launch.token)
        self.clock = self.link.clock
        self._writers = {
            tables.STEPS: tables.TableWriter(self.link.folder, tables.STEPS, f"-rank-{group.rank}"),
            tables.EVALUATIONS: tables.TableWriter(self.link.folder, tables.EVALUATIONS),
            tables.SAVES: tables.TableWriter(self.link.folder, tables.SAVES),
        }
        self.log(f"Rank {group.rank} of {group.size} started")
        self._add_link_to_manifest()

    @property
    def profile_folder(self) -> Path:
        return profile_folder(self._launch_folder)

    @contextlib.contextmanager
    def recording(
        self,
        explain_failure: Callable[[BaseException], RunFailed | None] = lambda _: None,
    ) -> Iterator[None]:
        """Samples the hosts and the ranks. However the launch ends, short of a kill, the run says how."""
        launch = self.launch
        self._start_sampling()
        self.update_manifest()
        try:
            yield
            self._finish(_OTHERS_END_S)
            if launch.status == "running":
                launch.status = "complete"
        except UserError as error:  # It is raised on all ranks at once, so the others are ending too.
            launch.status = "failed"
            launch.diverged = isinstance(error, Diverged)
            launch.message = without_secrets(str(error))
            self._finish(_OTHERS_END_AFTER_ERROR_S)
            raise
        except BaseException as error:
            self.log(traceback.format_exc())
            known = explain_failure(error)
            self._note_exception(error, known)
            self._write_end()  # At once, because the launcher may be about to kill this rank.
            self.link.close()
            if known:
                raise type(known)(f"{launch.message} The logs are in {self._launch_folder}.") from None
            raise
        finally:
            self._write_end()

    def record(self, table: tables.Table, row: tables.Row) -> None:
        with self._never_fatal():
            self._writers[table].append([row])

    def log(self, text: str) -> None:
        with self._never_fatal(), rank_log(self.link.folder, self._group.rank).open("ab") as file:
            file.write(f"{without_secrets(text)}\n".encode(errors="backslashreplace"))

    def announce(self, text: str) -> None:
        """Writes `text` into rank 0's log and onto the screen. On other ranks it does nothing."""
        if self._group.is_chief:
            self.log(text)
            say(text)

    def step_timer(self, first_step: int = 0) -> StepTimer:
        """A timer on the run's clock, whose rows go into this rank's table of steps."""
        return StepTimer(
            now_s=self.clock.now_s,
            write_row=functools.partial(self.record, tables.STEPS),
            sample_hosts=self.sample_now,
            rank=self._group.rank,
            ranks=self._group.size,
            first_step=first_step,
        )

    def sample_now(self) -> None:
        """Has the host's network sampled once more, at the edge of a phase."""
        self.link.sample_now()

    def update_manifest(self) -> None:
        if self._group.is_chief:
            with self._never_fatal():
                self._write_launch()

    def record_fault(self, fault: Fault) -> None:
        """Ends the launch as failed, from any thread and at once, because the launcher is about to kill this rank."""
        launch = self.launch
        launch.fault = fault.model_copy(update={"message": without_secrets(fault.message)})
        launch.status = "failed"
        launch.message = launch.fault.message
        launch.ended_s = self.clock.now_s()
        self.log(launch.message)
        if fault.kind == "silent" and fault.rank is not None:
            host = self._group.host_of_rank[fault.rank]
            if host in self.link.spools:
                launch.notes.append(f"The last records of {fault.host} may be missing. {self._how_to_fetch(host)}")
        if self._group.is_chief or self._group.rank == self._witness_of(fault):
            with self._never_fatal():
                self._write_launch()

    def _witness_of(self, fault: Fault) -> int | None:
        """The rank that writes the manifest in place of a rank 0 that is dead or silent, if one can."""
        if fault.rank != 0 or fault.kind not in ("killed", "silent"):
            return None
        for rank in range(1, self._group.size):
            host = self._group.host_of_rank[rank]
            # A rank that is cut off takes rank 0 for silent, so only one on its host may say that.
            may_be_cut_off = fault.kind == "silent" and host != 0
            if host not in self.link.spools and not may_be_cut_off:
                return rank
        return None

    def _add_link_to_manifest(self) -> None:
        """Adds each host's spool and clock, and warns of the hosts that could not reach the collector."""
        for number, host in enumerate(self.launch.hosts):
            contact = self.link.contacts[number]
            if number in self.link.spools:
                host.spool = str(self.link.spools[number])
            if contact.offset:
                host.clock_offset_s = 0.0 - contact.offset.offset_s
                host.clock_error_s = contact.offset.error_s
                continue
            warning = f"{host.name} cannot reach rank 0's agent ({contact.problem}), so its times are on its own clock."
            if host.spool:
                warning += f" Its records will not arrive. {self._how_to_fetch(number)}"
            self._warn(warning)

    def _how_to_fetch(self, host: int) -> str:
        folder = host_folder(self._launch_folder, host)
        if self._group.is_chief:
            with contextlib.suppress(OSError):
                folder.mkdir(exist_ok=True)
        source = f"{network_name(self._group.host_names[host])}:{self.link.spools[host]}/*"
        return f"They stay on that host; after the job, fetch them with: {shell_words('scp', '--', source, folder)}"

    def _warn(self, warning: str) -> None:
        """Tells the user now, and the reader of the report later."""
        self.launch.notes.append(warning)
        self.announce(f"Warning: {warning}")

    def _start_sampling(self) -> None:
        group = self._group
        launch = self.launch
        if not (self._monitor.enabled and group.is_leader):
            return
        rank_pids = [(rank.rank, rank.pid) for rank in launch.ranks if rank.host == group.host and rank.pid]
        watch = Watch(
            folder=str(self.link.folder),
            period_s=self._monitor.period_s,
            clock_anchor_s=self.clock.anchor_s,
            pids=rank_pids,
            gpu_indices=[gpu.index for gpu in launch.hosts[group.host].gpus],
            has_other_hosts=len(launch.hosts) > 1,
            mig_slices=launch.hosts[group.host].mig_slices,
        )
        with self._never_fatal():
            self.link.start_sampling(watch)

    def _finish(self, within_s: float) -> None:
        for writer in self._writers.values():
            writer.close()
        incomplete_hosts = self.link.finish(within_s)
        if self._group.is_chief:
            for host in incomplete_hosts:
                self._warn(f"Not all records of {self._group.host_names[host]} arrived. {self._how_to_fetch(host)}")

    def _note_exception(self, error: BaseException, known: RunFailed | None) -> None:
        """Sets the status and message of a launch that `error` has ended. `known` is what the error means."""
        launch = self.launch
        if isinstance(error, KeyboardInterrupt):
            launch.status = "stopped"
            launch.message = None
            return
        if isinstance(error, SystemExit) and not error.code:
            launch.status = "complete"
            launch.message = None
            return
        launch.status = "failed"
        if launch.fault and (not known or isinstance(known, ContactLost)):
            launch.message = launch.fault.message
        elif known:
            launch.message = without_secrets(str(known))
        else:  # Hidden before it is cut, because half of a secret would not be recognised.
            launch.message = without_secrets(f"{type(error).__name__}: {error}")[:_MESSAGE_LETTERS]

    def _write_end(self) -> None:
        self.launch.ended_s = self.clock.now_s()
        self.update_manifest()

    def _write_launch(self) -> None:
        with self._writing_launch:
            write_launch(self.run, self._number, self.launch)

    @contextlib.contextmanager
    def _never_fatal(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                say(f"Warning: rank {self._group.rank} is losing records, and goes on. {explain(error)}")


def _describe_launch(group: RankGroup, monitor: MonitorConfig, given_facts: dict[str, Any]) -> Launch:
    """The manifest at the start, in which a given fact replaces a measured one. Collective."""
    latency_s = allreduce_latency_s(group)
    hosts, ranks = describe_hosts(group)
    measured_facts = {
        "token": group.from_chief(secrets.token_hex),
        "hosts": hosts,
        "ranks": ranks,
        "allreduce_latency_s": latency_s,
        "controller": group.controller,
        "collectives": group.collectives,
        "by_host_up_to": group.by_host_up_to,
        "config": flatten({"monitor": monitor.model_dump()}),
    }
    return Launch(**(measured_facts | given_facts))
