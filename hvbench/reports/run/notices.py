"""What a reader must know about the state of a run: its alerts, and how it ended or was interrupted."""

import itertools

from hvbench import units
from hvbench.analysis.measures.machines import Machine
from hvbench.analysis.measures.overview import LaunchSummary, RunOverview
from hvbench.reports.wording.alerts import NO_CAUSE
from hvbench.reports.wording.phrases import sentences
from hvbench.reports.wording.report import WordedReport

_MAX_INTERRUPTIONS = 5
_FULL_MEMORY_SHARE = 0.95


def alert_texts(report: WordedReport) -> list[str]:
    """The alerts' summaries. That of a failed launch also says where it failed, and how to resume."""
    return [_failure(report) if alert.is_launch_failure else alert.summary for alert in report.alerts]


def notices(report: WordedReport) -> list[str]:
    run = report.facts.run
    texts = []
    if run.status == "running":
        texts.append(f"Still running{_at_step(run)}.")
    if run.status == "stopped":
        texts.append(sentences(f"Stopped on request{_at_step(run)}.", _how_to_resume(report)))
    if run.synthetic_data:
        texts.append("Trained on synthetic data: timing is valid, quality is not.")
    if run.benchmark:
        texts.append("A benchmark: nothing was evaluated or saved.")
    return texts + _interruptions(report.facts.launches) + run.notes


def _failure(report: WordedReport) -> str:
    run = report.facts.run
    return sentences(
        f"Failed{_at_step(run)}.", run.message or NO_CAUSE, _full_memory(report.facts.machines), _how_to_resume(report)
    )


def _at_step(run: RunOverview) -> str:
    """Such as " at step 40 of 100", with a space in front. Empty if the run does not count steps."""
    if run.steps is None:
        return ""
    planned = f" of {run.planned_steps:,}" if run.planned_steps else ""
    return f" at step {run.steps:,}{planned}"


def _how_to_resume(report: WordedReport) -> str:
    saved_step = report.checkpoint["step"]
    if saved_step is None or report.source != "train":
        return ""
    return f"--resume continues from the checkpoint of step {saved_step:,}."


def _full_memory(machines: list[Machine]) -> str:
    for machine in machines:
        where = " and ".join(machine.hosts)
        if _is_full(machine.limited_memory_peak_bytes, machine.memory_limit_bytes):
            return (
                f"Memory was full on {where}, at the job's limit of {units.size(machine.memory_limit_bytes)}: ask for "
                "more, as with Slurm's --mem, or use fewer loader workers or a smaller batch."
            )
        if _is_full(machine.memory_peak_bytes, machine.memory_bytes):
            return f"Memory was full on {where}: use fewer ranks there, or a smaller batch."
    return ""


def _is_full(peak_bytes: float | None, room_bytes: int | None) -> bool:
    if not peak_bytes or not room_bytes:
        return False
    return peak_bytes > _FULL_MEMORY_SHARE * room_bytes


def _interruptions(launches: list[LaunchSummary]) -> list[str]:
    """The last few failures and changes of hosts that the run went on from."""
    texts = []
    for before, after in itertools.pairwise(launches):
        failure = before.message if before.status == "failed" else None
        change = _change_of_hosts(before.hosts, after.hosts)
        if failure or change:
            restart = f"On {units.clock_time(after.started_s)} the run went on from step {after.start_step:,}{change}."
            texts.append(sentences(failure or "", restart))
    return texts[-_MAX_INTERRUPTIONS:]


def _change_of_hosts(before: list[str], after: list[str]) -> str:
    """Such as " without b and with c", with a space in front. Empty if the hosts are the same."""
    lost = [name for name in before if name not in after]
    gained = [name for name in after if name not in before]
    changes = []
    if lost:
        changes.append(f" without {', '.join(lost)}")
    if gained:
        changes.append(f" with {', '.join(gained)}")
    return " and".join(changes)
