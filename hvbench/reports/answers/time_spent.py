"""Answers about where the time went."""

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.answers.wording import NO_STEPS, Answer, shares
from hvbench.reports.labels import ACCOUNT_LABELS, PHASE_LABELS

_LISTED_SLOWDOWNS = 3


def duration(findings: Findings) -> Answer | None:
    run, launches = findings["run"], len(findings["launches"])
    if run["wall_s"] is None:
        return None
    answer = units.duration(run["wall_s"]) + (
        f" for {units.counted(run['steps'], run['step_unit'])}" if run["steps"] else ""
    )
    answer += " so far." if run["status"] == "running" else "."
    if run["source"] in ("monitor", "import"):
        return answer, "That is the time that the files cover." if run["source"] == "import" else ""
    detail = shares(findings["time_account"], ACCOUNT_LABELS, units.duration).capitalize() + "."
    every_steps, validated_step = findings["config"].get("eval.every_steps"), findings["learning"]["validation"]["step"]
    if (
        every_steps
        and (validated_step or 0) > 2 * every_steps
        and findings["time_account"]["evaluation_s"] > run["wall_s"] / 4
    ):
        detail += f" Validating less often would save much of that: --set eval.every_steps={5 * every_steps}."
    if launches > 1:
        detail += f" That is over {launches} launches, without the time between them."
    if run["planned_steps"] and run["status"] in ("running", "stopped") and (mean_s := findings["step_time"]["mean_s"]):
        remaining = run["planned_steps"] - run["steps"]
        detail += f" The {units.counted(remaining, 'step')} left would take about {units.duration(remaining * mean_s)}."
    return answer, detail


def step(findings: Findings) -> Answer | None:
    step, run = findings["step_time"], findings["run"]
    if step["mean_s"] is None:
        return NO_STEPS if run["source"] in ("train", "api") else None
    if step["stated"]:
        return f"{units.duration(step['mean_s'])}, as stated.", ""
    detail = f"Over {units.counted(step['timed_steps'], 'step')}"
    detail += f" of {run['global_batch']:,} {run['global_batch_unit']}" if run["global_batch"] else ""
    detail += "." if run["source"] == "import" else "; warm-up, evaluation and saving are left out."
    if step["median_s"] is not None:
        detail += f" Median {units.duration(step['median_s'])}, 95th percentile {units.duration(step['p95_s'])}."
    if step["phases"]["wait_s"] is not None:
        detail += f" By phase: {shares(step['phases'], PHASE_LABELS, units.duration)}."
    return f"{units.duration(step['mean_s'])} on average.", detail


def slowdowns(findings: Findings) -> Answer | None:
    found = sorted(findings["slowdowns"], key=lambda slowdown: -slowdown["cost_s"])
    if not found:
        return ("No.", "") if findings["step_time"]["judged_for_slowdowns"] else None
    lost = units.duration(sum(slowdown["cost_s"] for slowdown in found))
    detail = " ".join(slowdown["summary"] for slowdown in found[:_LISTED_SLOWDOWNS])
    more = " The timeline and report.json show the others." * (len(found) > _LISTED_SLOWDOWNS)
    return f"Yes, {'once' if len(found) == 1 else f'{len(found)} times'}, for a loss of {lost}.", detail + more


def after_best(findings: Findings) -> Answer | None:
    after, best_step, wall_s = findings["after_best"], findings["learning"]["best_step"], findings["run"]["wall_s"]
    if after["time_s"] is None or findings["run"]["synthetic_data"] or not wall_s:
        return None
    if not after["steps"]:
        return "Nothing: the last step is the best.", ""
    if best_step == findings["learning"]["validation"]["step"]:
        return None  # Nothing since then was validated, so it may be better still.
    energy = "" if after["energy_j"] is None else f" and {units.energy(after['energy_j'])}"
    detail = f"That is {units.counted(after['steps'], 'step')} and {after['time_s'] / wall_s:.0%} of the run. "
    detail += f"The lowest validation loss came at step {best_step:,}."
    if findings["learning"]["verdict"] in ("converged", "overfitting") and findings["run"]["source"] == "train":
        detail += f" Next time, --steps {best_step} is enough."
    return f"{units.duration(after['time_s'])}{energy}.", detail
