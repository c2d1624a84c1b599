"""Whether memory and files stay bounded over a million tiny steps."""

import json
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job, launch_command
from benchmarks.verdicts.programs.launches import announcements, copy_program, monitor, started, with_agents
from benchmarks.verdicts.targets import Target
from hvbench import units

_JOB = Job(SCRIPTS / "tiny_steps.py", "python", ranks=1)
# Keeping a single float in a list for each step would take 29 MB.
_MEMORY_GROWTH_BYTES = 10_000_000


@dataclass(frozen=True)
class Reading:
    step: int
    time_s: float
    rank_bytes: int
    monitor_bytes: int
    files_bytes: int


def measure(folder: Path) -> list[Reading]:
    own = folder / "growth"
    result = own / "readings.json"
    if result.exists():
        return [Reading(**reading) for reading in json.loads(result.read_text())]
    copy_program(_JOB, own)
    started_s = time.monotonic()
    readings = []
    with started(launch_command(_JOB, monitor(own)), own, stdout=subprocess.PIPE) as process:
        for progress in announcements(process, "STEP"):
            resident = {member.pid: member.memory_info().rss for member in with_agents(process, own)}
            rank_bytes = resident.pop(progress["pid"])
            files_bytes = sum(file.stat().st_size for file in (own / "run").rglob("*"))
            elapsed_s = time.monotonic() - started_s
            readings.append(Reading(progress["step"], elapsed_s, rank_bytes, sum(resident.values()), files_bytes))
        assert process.wait() == 0, f"the job in {own} failed"
    result.write_text(json.dumps([asdict(reading) for reading in readings]))
    return readings


def targets(readings: list[Reading]) -> list[Target]:
    first = readings[0]
    last = readings[-1]
    growth_bytes = {
        "The rank's": last.rank_bytes - first.rank_bytes,
        "The monitor's": last.monitor_bytes - first.monitor_bytes,
    }
    return [
        Target(
            f"{whose} memory from step {first.step:,} to {last.step:,}",
            f"{grown / 1e6:+.1f} MB",
            f"under {units.size(_MEMORY_GROWTH_BYTES)}",
            grown < _MEMORY_GROWTH_BYTES,
        )
        for whose, grown in growth_bytes.items()
    ]


def section(readings: list[Reading]) -> list[str]:
    rows = [
        [
            f"{reading.step:,}",
            units.duration(reading.time_s),
            *(f"{size / 1e6:.1f} MB" for size in (reading.rank_bytes, reading.monitor_bytes, reading.files_bytes)),
        ]
        for reading in readings
    ]
    header = ["Step", "Time", "The rank's memory", "The monitor's memory", "Run directory"]
    return ["## A million steps", markdown_table(header, rows)]
