"""What the user says about a job, checked before any file is read."""

import re
from dataclasses import dataclass, field

from hvbench.errors import UserError

MAX_RANKS = 100_000
_MOST_BASELINE_FACTOR = 1.5
_COUNT = re.compile(
    r"(?P<digits>\d+|\d{1,3}(?:[,_ ]\d{3})+|\d+\.\d+(?=[ ekmb]))(?:e\+?(?P<exponent>\d\d?))? ?(?P<letter>[kmb]?)",
    re.IGNORECASE,
)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_HOST = re.compile(r"(?P<name>[\w.@-]+)(?::(?P<slots>[1-9]\d{0,4}))?")


@dataclass(frozen=True)
class Hosts:
    """What --hosts says. The lists are empty if it gives no names or no slots."""

    count: int
    names: list[str] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Options:
    ranks: int | None = None
    hosts: Hosts | None = None
    parameters: int | None = None
    link_bits_per_s: float | None = None
    step_s: float | None = None
    baseline_step_s: float | None = None
    columns: tuple[str, ...] = ()
    interval_s: float | None = None
    steps_per_epoch: int | None = None

    def __post_init__(self) -> None:
        times_s = {
            "--step-time": self.step_s,
            "--baseline-step-time": self.baseline_step_s,
            "--interval": self.interval_s,
        }
        for flag, seconds in times_s.items():
            if seconds is not None and not 1e-6 <= seconds <= 1e6:
                raise UserError(f"{flag} {seconds:g} is outside 0.000001 to 1,000,000 seconds.")
        if self.baseline_step_s and self.step_s and self.baseline_step_s > _MOST_BASELINE_FACTOR * self.step_s:
            raise UserError(
                "--baseline-step-time is much longer than --step-time. Are they swapped? It is the step on one host "
                "with the same batch for each rank, and not with the same global batch."
            )
        if self.baseline_step_s and self.ranks == 1:
            raise UserError(
                "--baseline-step-time compares a job of several ranks with a smaller one, but --ranks is 1."
            )
        if self.ranks is not None and not 1 <= self.ranks <= MAX_RANKS:
            raise UserError(f"--ranks {self.ranks} is outside 1 to {MAX_RANKS:,}.")
        if self.steps_per_epoch is not None and not 1 <= self.steps_per_epoch <= 10**9:
            raise UserError(f"--steps-per-epoch {self.steps_per_epoch} is outside 1 to 1,000,000,000.")
        if self.ranks and self.hosts:
            if self.ranks < self.hosts.count:
                raise UserError(
                    f"--ranks {self.ranks} is fewer than the {self.hosts.count} hosts. Count all hosts' ranks."
                )
            if self.hosts.slots and self.ranks > sum(self.hosts.slots):
                raise UserError(f"--ranks {self.ranks} is more than the {sum(self.hosts.slots)} slots in --hosts.")


def parameter_count(text: str) -> int:
    match = _COUNT.fullmatch(text.strip())
    count = 0.0
    if match:
        count = float(re.sub("[,_ ]", "", match["digits"]))
        count *= 10 ** int(match["exponent"] or 0)
        count *= _MULTIPLIERS[match["letter"].lower()]
    if not 1 <= count <= 1e15:
        raise UserError(f"--parameters {text} is not a count. Write it like 60880896, 60,880,896 or 61M.")
    return round(count)


def host_list(text: str) -> Hosts:
    if re.fullmatch(r"\s*-?\d{1,9}\s*", text):
        if not 1 <= int(text) <= MAX_RANKS:
            raise UserError(f"--hosts {text} is outside 1 to {MAX_RANKS:,}.")
        return Hosts(int(text))
    entries = [_HOST.fullmatch(entry.strip()) for entry in text.strip(", ").split(",")]
    matches = [entry for entry in entries if entry]
    names = [match["name"] for match in matches]
    slots = [int(match["slots"]) for match in matches if match["slots"]]
    if len(matches) < len(entries) or 0 < len(slots) < len(names):
        raise UserError(f"--hosts {text} is not a count (2), names (a,b) or names that all have slots (a:2,b:2).")
    if len(set(names)) < len(names):
        raise UserError(f"--hosts {text} names a host twice.")
    if sum(slots) > MAX_RANKS:
        raise UserError(f"--hosts {text} has more than {MAX_RANKS:,} slots.")
    return Hosts(len(names), names, slots)
