"""From what was last heard of each rank to the fault that ends a launch."""

from dataclasses import dataclass, field

from hvbench import units
from hvbench.config.run import FaultConfig
from hvbench.host.activity import LONGEST_WORK_S
from hvbench.probe.step_timer import SAVING
from hvbench.rundir.manifest import Fault

# A save that waits for the disk shows no activity.
_PATIENCE_WITH_A_SAVE = 6
_PATIENCE_IN_LONGEST_STEPS = 5


@dataclass(frozen=True)
class Beat:
    """What a rank says about itself once a second."""

    step: int
    phase: str
    moves: int
    """Changes whenever the rank gets anything done."""
    is_working: bool
    """False while the rank waits for other ranks."""
    longest_step_s: float = 0.0
    is_active: bool = False
    """Whether the rank was seen to compute, read or write, although it got nothing done."""


@dataclass
class FaultDetector:
    """Counts how long each rank has been silent, and how long the job has stood still."""

    config: FaultConfig
    host_of_rank: list[str]
    latest: dict[int, Beat]
    """The last beat of each rank that is watched."""
    without_progress_s: float = 0.0
    """The time since any rank got anything done."""
    idle_s: float = 0.0
    """The time since any rank got anything done or was active."""
    _silent_s: dict[int, float] = field(default_factory=dict)

    def hear(self, rank: int, beat: Beat) -> None:
        if beat.moves != self.latest[rank].moves:
            self.without_progress_s = 0.0
            self.idle_s = 0.0
        if beat.is_active:
            self.idle_s = 0.0
        self.latest[rank] = beat
        self._silent_s[rank] = 0.0

    def patience_s(self, least_s: float) -> float:
        """How long the job may be idle: `least_s`, or more after long steps and during a save."""
        beats = self.latest.values()
        limit_s = max(least_s, _PATIENCE_IN_LONGEST_STEPS * max(beat.longest_step_s for beat in beats))
        if any(beat.phase == SAVING for beat in beats):
            limit_s *= _PATIENCE_WITH_A_SAVE
        return limit_s

    def after(self, seconds: float, sees_all: bool) -> Fault | None:
        """Lets `seconds` pass, and gives the fault that this makes. Telling a stall takes a rank that `sees_all`."""
        self.without_progress_s += seconds
        self.idle_s += seconds
        self._silent_s = {rank: self._silent_s.get(rank, 0.0) + seconds for rank in self.latest}
        quietest = max(self._silent_s, key=self._silent_s.__getitem__)
        if self._silent_s[quietest] > self.config.silent_s:
            what = f"was silent for {units.duration(self.config.silent_s)} (faults.silent_s)"
            cause = "it is frozen, its host is down, or the link is cut"
            return self.fault(quietest, kind="silent", what=what, cause=cause)
        # A rank that has gone quiet explains a stall, and gets its own time.
        if not sees_all or self._silent_s[quietest] > self.config.silent_s / 2:
            return None
        return self._stall()

    def _stall(self) -> Fault | None:
        limit_s = self.patience_s(self.config.stall_s)
        if self.idle_s > limit_s:
            suspects = [rank for rank, beat in self.latest.items() if beat.is_working]
            cause = "it neither computed nor read or wrote, and its log has the stack"
        elif self.without_progress_s > max(limit_s, LONGEST_WORK_S):
            limit_s = max(limit_s, LONGEST_WORK_S)
            suspects = [rank for rank, beat in self.latest.items() if beat.is_active]
            cause = "it was busy, as in an endless loop, and its log has the stack"
        else:
            return None
        how_long = f"for {units.duration(limit_s)} (faults.stall_s)"
        if suspects:
            return self.fault(suspects[0], kind="hung", what=f"made no progress {how_long}", cause=cause)
        message = f"All ranks waited for each other {how_long}: the network that they use is down."
        return Fault(kind="stalled", step=self.latest[0].step, phase=self.latest[0].phase, message=message)

    def fault(self, rank: int, *, kind: str, what: str, cause: str) -> Fault:
        """The fault of one rank, worded as: Rank N on HOST `what`, in PHASE at step N: `cause`."""
        beat = self.latest[rank]
        host = self.host_of_rank[rank]
        when = "last heard in" if kind in ("killed", "silent") else "in"
        message = f"Rank {rank} on {host} {what}, {when} {beat.phase} at step {beat.step:,}: {cause.rstrip('.')}."
        return Fault(kind=kind, rank=rank, host=host, step=beat.step, phase=beat.phase, message=message)
