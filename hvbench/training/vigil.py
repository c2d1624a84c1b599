"""From what was last heard of each rank to the fault that ends a launch."""

from dataclasses import dataclass, field

from hvbench import units
from hvbench.config.run import FaultConfig
from hvbench.rundir.manifest import Fault

WAITING, SAVING = "the gradient exchange", "saving"
# A save shows no progress until it is done.
_PATIENCE_WITH_A_SAVE = 6
_PATIENCE_IN_LONGEST_STEPS = 5


@dataclass(frozen=True)
class Beat:
    step: int
    phase: str
    moves: int
    """Changes whenever the rank gets anything done."""
    is_working: bool
    """Otherwise it waits for other ranks."""
    longest_step_s: float = 0.0


@dataclass
class Vigil:
    config: FaultConfig
    host_of_rank: list[str]
    latest: dict[int, Beat]
    """Of the ranks that are watched."""
    _silent_s: dict[int, float] = field(default_factory=dict)
    _still_s: float = 0.0

    def hear(self, rank: int, beat: Beat) -> None:
        self._still_s *= beat.moves == self.latest[rank].moves
        self.latest[rank], self._silent_s[rank] = beat, 0.0

    def after(self, seconds: float, sees_all: bool) -> Fault | None:
        """The fault, if that much more time makes one. Only who `sees_all` ranks can tell a stall."""
        self._still_s += seconds
        self._silent_s = {rank: self._silent_s.get(rank, 0.0) + seconds for rank in self.latest}
        rank = max(self._silent_s, key=self._silent_s.__getitem__)
        if self._silent_s[rank] > self.config.silent_s:
            cause = "it is frozen, its host is down, or the link is cut"
            return self.fault(rank, "silent", f"was silent for {units.duration(self.config.silent_s)}", cause)
        beats = self.latest.values()
        limit_s = max(self.config.stall_s, _PATIENCE_IN_LONGEST_STEPS * max(beat.longest_step_s for beat in beats))
        limit_s *= _PATIENCE_WITH_A_SAVE if any(beat.phase == SAVING for beat in beats) else 1
        # A rank that has gone quiet explains a stall, and gets its own time.
        if not sees_all or self._still_s <= limit_s or self._silent_s[rank] > self.config.silent_s / 2:
            return None
        for rank in (rank for rank, beat in self.latest.items() if beat.is_working):
            return self.fault(rank, "hung", f"made no progress for {units.duration(limit_s)}", "its log has the stack")
        message = f"All ranks waited for each other for {units.duration(limit_s)}: the network that they use is down."
        return Fault(kind="stalled", step=self.latest[0].step, phase=self.latest[0].phase, message=message)

    def fault(self, rank: int, kind: str, what: str, cause: str) -> Fault:
        beat, host = self.latest[rank], self.host_of_rank[rank]
        when = "last heard in" if kind in ("killed", "silent") else "in"
        message = f"Rank {rank} on {host} {what}, {when} {beat.phase} at step {beat.step:,}: {cause.rstrip('.')}."
        return Fault(kind=kind, rank=rank, host=host, step=beat.step, phase=beat.phase, message=message)
