"""Writes a host's samples, and the records of its ranks, at the place in a run that the leader has given it."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from hvbench.monitors.link.handshake import Invitation
from hvbench.monitors.link.uploader import Uploader
from hvbench.monitors.sampler import Guard, Watch
from hvbench.monitors.sampling import Sampling
from hvbench.recording.launch_link import choose_folder
from hvbench.rundir import tables
from hvbench.rundir.lines import append_totals
from hvbench.rundir.manifest import HostFacts
from hvbench.watching.protocol import Placement
from hvbench.watching.watched_rank import WatchedRank

_TABLE_OF_PAUSE = {"evaluation": tables.EVALUATIONS, "saving": tables.SAVES}
# The totals of the lines are written ever more rarely, so that a day adds about fifty of them.
_FIRST_TOTALS_AFTER_S = 3.0
_TOTALS_GROWTH = 0.25


class HostRecorder:
    """A failure to write is logged once, and ends nothing."""

    def __init__(self, placement: Placement, route: Invitation, clock_anchor_s: float) -> None:
        self.placement = placement
        self._clock_anchor_s = clock_anchor_s
        folder = choose_folder(Path(placement.launch_folder), placement.host, placement.token)
        self.folder = folder.path
        self.is_spool = folder.is_spool
        self._uploader = Uploader(folder.path, placement.inbox, route) if folder.is_spool else None
        self._guard = Guard("written")
        self._watch: Watch | None = None
        self._sampling: Sampling | None = None
        self._writers: dict[tuple[tables.Table, int], tables.TableWriter] = {}
        self._started_s = time.monotonic()
        self._totals_due_s = self._started_s + _FIRST_TOTALS_AFTER_S

    def watch(self, ranks: Sequence[WatchedRank], command_pids: Sequence[int], host: HostFacts) -> None:
        """Samples the ranks or, while those are not known, the commands."""
        watch = Watch(
            folder=str(self.folder),
            period_s=self.placement.period_s,
            clock_anchor_s=self._clock_anchor_s,
            pids=[(rank.rank, rank.pid) for rank in ranks],
            gpu_indices=[gpu.index for gpu in host.gpus],
            mig_slices=host.mig_slices,
            has_other_hosts=self.placement.has_other_hosts,
            command_pids=() if ranks else command_pids,
        )
        if self._sampling is None:
            self._sampling = Sampling(watch)
        elif watch != self._watch:
            self._sampling.change_to(watch)
        self._watch = watch

    def until_due_s(self) -> float:
        return self._sampling.until_due_s() if self._sampling else math.inf

    def sample_if_due(self) -> None:
        if self._sampling and not self._sampling.until_due_s():
            self._sampling.sample()

    def write_rows(self, rank: WatchedRank) -> None:
        """Writes what a rank has sent, with its times on the run's clock and its steps counted through the run."""
        backlog = rank.backlog
        self._append(tables.STEPS, rank, [self._in_the_run(row) for row in backlog.steps])
        for pause in backlog.pauses:
            row = {**self._in_the_run(pause), "rank": rank.rank, "split": "validation"}
            self._append(_TABLE_OF_PAUSE[pause["phase"]], rank, [row])
        backlog.steps.clear()
        backlog.pauses.clear()

    def write_totals_if_due(self, ranks: Sequence[WatchedRank]) -> None:
        now_s = time.monotonic()
        if now_s >= self._totals_due_s:
            self._totals_due_s = now_s + max(_FIRST_TOTALS_AFTER_S, _TOTALS_GROWTH * (now_s - self._started_s))
            self._write_totals(ranks)

    def finish(self, ranks: Sequence[WatchedRank], within_s: float) -> None:
        """Takes a last sample, and waits for the records to be sent."""
        self._write_totals(ranks)
        if self._sampling:
            self._sampling.finish()
        for writer in self._writers.values():
            writer.close()
        if self._uploader:
            self._uploader.finish(within_s)

    def abandon(self) -> None:
        """Stops without a last sample, because the leader has given the folder's name to another host."""
        if self._uploader:
            self._uploader.finish(0.0)

    def _write_totals(self, ranks: Sequence[WatchedRank]) -> None:
        now_s = time.monotonic() + self._clock_anchor_s
        for rank in ranks:
            lines = rank.dearest_lines()
            if lines:
                self._guard("lines", append_totals, self.folder, rank.rank, now_s, lines)

    def _in_the_run(self, row: dict) -> tables.Row:
        return {**row, "time_s": row["time_s"] + self._clock_anchor_s, "step": row["step"] + self.placement.first_step}

    def _append(self, table: tables.Table, rank: WatchedRank, rows: list[tables.Row]) -> None:
        key = (table, rank.rank)
        if key not in self._writers:
            self._writers[key] = tables.TableWriter(self.folder, table, f"-rank-{rank.rank}")
        self._guard(table.name, self._writers[key].append, rows)
