"""Jobs that hang, of which the report must name the rank in time, and jobs that only pause, which must go on."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job, Launcher
from benchmarks.verdicts.programs.launches import Launch, watched
from benchmarks.verdicts.programs.tables import code, listed, marked, share
from benchmarks.verdicts.targets import Target

_STALL_S = 5
_DEADLINE_S = _STALL_S + 10


@dataclass(frozen=True)
class Hang:
    name: str
    job: Job
    rank: int
    line: str | None
    alert: str | None = "hang"
    """The kind of alert that is due. None for a pause."""


def _ddp(name: str, mishap: str, rank: int, line: str | None, alert: str | None = "hang", ranks: int = 2) -> Hang:
    job = Job(SCRIPTS / "stuck_ddp.py", "torchrun", f"{mishap} --rank {rank}", ranks)
    return Hang(f"DDP: rank {rank} {name}", job, rank, line, alert)


def _tape(name: str, mishap: str, rank: int, line: str, launcher: Launcher, ranks: int = 2) -> Hang:
    job = Job(SCRIPTS / "stuck_tape.py", launcher, f"{mishap} --rank {rank}", ranks)
    return Hang(f"Horovod tape: rank {rank} {name}", job, rank, line)


# Of two ranks in different collectives, neither is the odd one, so a skip has three.
HANGS = [
    _ddp("of 3 skips a barrier", "skip", 1, "loss.backward()", ranks=3),
    _ddp("sleeps", "sleep", 1, "time.sleep(3600)"),
    _ddp("deadlocks", "deadlock", 0, "cache_lock.acquire()"),
    _ddp("spins with the GIL", "spin", 1, "pthread_spin_lock"),
    _ddp("is stopped", "stop", 0, "SIGSTOP"),
    _ddp("is killed", "die", 1, None, "rank_died"),
    _tape("of 3 skips an allreduce", "skip", 2, "loss = train_step(", "horovodrun-gloo", ranks=3),
    _tape("spins with the GIL", "spin", 0, "pthread_spin_lock", "horovodrun-mpi"),
    _tape("is stopped", "stop", 1, "SIGSTOP", "mpirun"),
    _ddp("takes 16 s for its first step", "long-first-step", 1, None, alert=None),
    _ddp("evaluates for 16 s", "long-evaluation", 0, None, alert=None),
    _ddp("saves for 16 s", "long-save", 0, None, alert=None),
]


@dataclass(frozen=True)
class HangOutcome:
    hang: Hang
    launch: Launch
    report: dict

    @property
    def fault(self) -> dict:
        return self.report.get("run", {}).get("fault") or {}

    @property
    def alerts(self) -> list[dict]:
        return self.report.get("alerts", [])

    @property
    def named_line(self) -> str:
        return self.launch.source_at(self.fault.get("location"))

    @property
    def alert_after_s(self) -> float | None:
        times_s = [alert["time_s"] for alert in self.alerts if alert["kind"] == self.hang.alert]
        return self._after_s(min(times_s)) if times_s else None

    @property
    def ended_after_s(self) -> float | None:
        return None if self.launch.status is None else self._after_s(self.launch.ended_s)

    @property
    def is_in_time(self) -> bool:
        return self.alert_after_s is not None and 0 <= self.alert_after_s <= _DEADLINE_S

    @property
    def has_right_rank(self) -> bool:
        return self.fault.get("ranks") == [self.hang.rank]

    @property
    def has_right_line(self) -> bool:
        return self.hang.line is not None and self.hang.line in self.named_line

    @property
    def was_left_alone(self) -> bool:
        return self.launch.status == 0 and bool(self.report) and not self.alerts

    def _after_s(self, time_s: float) -> float | None:
        began = self.launch.announced("MISHAP")
        return time_s - began["time_s"] if began else None


def outcome_of(hang: Hang, folder: Path) -> HangOutcome:
    launch = watched(hang.job, folder / "hangs", "--stall", str(_STALL_S), "--end-on", "hang")
    return HangOutcome(hang, launch, launch.report())


def targets(outcomes: list[HangOutcome]) -> list[Target]:
    hung = [outcome for outcome in outcomes if outcome.hang.alert]
    paused = [outcome for outcome in outcomes if not outcome.hang.alert]
    named = (outcome.has_right_rank and outcome.is_in_time for outcome in hung)
    return [
        *share("Hangs named with their rank within `--stall` plus 10 s", named, 1),
        *share("Hangs with the right line", (outcome.has_right_line for outcome in hung if outcome.hang.line), 0.9),
        *share("Long pauses with no alert", (outcome.was_left_alone for outcome in paused), 1),
    ]


def section(outcomes: list[HangOutcome]) -> list[str]:
    header = ["Case", "Launcher", "Alerts", "Ranks", "Line", "Alert after", "Job ended after"]
    return [
        "## Hangs",
        f"Each job runs under `--stall {_STALL_S} --end-on hang`. Times count from the hang's start, which it prints. "
        "The line that is expected is the one on which the rank at fault stands, also where it skipped a collective.",
        markdown_table(header, map(_row, outcomes)),
    ]


def _row(outcome: HangOutcome) -> list[str]:
    hang = outcome.hang
    kinds = [alert["kind"] for alert in outcome.alerts]
    if not hang.alert:
        return [hang.name, hang.job.launcher, marked(listed(kinds) or "none", outcome.was_left_alone), "", "", "", ""]
    return [
        hang.name,
        hang.job.launcher,
        marked(listed(kinds), hang.alert in kinds),
        marked(listed(outcome.fault.get("ranks") or []), outcome.has_right_rank),
        marked(code(outcome.named_line), hang.line is None or outcome.has_right_line),
        marked(_seconds(outcome.alert_after_s), outcome.is_in_time),
        _seconds(outcome.ended_after_s),
    ]


def _seconds(duration_s: float | None) -> str:
    return "never" if duration_s is None else f"{duration_s:.1f} s"
