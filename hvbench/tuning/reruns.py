"""The second stage of a target setting: each workload's best trial, over new seeds."""

from hvbench.analysis.studies.tuning.targets import best_trials, reruns_of
from hvbench.config.load import Settings
from hvbench.config.stored import usable_definition
from hvbench.reports.tuning.loading import read_trials
from hvbench.rundir.sweep import ENDED, SweepDirectory, SweepManifest


def with_reruns(sweep: SweepDirectory, manifest: SweepManifest) -> Settings | None:
    """The definition with those that are now due, if any are. A retried or added trial may be a new best."""
    blocks = manifest.definition["matrix"]
    if "labels.reruns" not in blocks[0] or any(sweep.state(run).status not in ENDED for run in manifest.runs):
        return None
    first_seed, trials, due = 1 + max(block["settings.seed"] for block in blocks), read_trials(sweep), []
    for best in (best for best in best_trials(trials) if not reruns_of(best, trials)):
        mark = {"workload": best.point.workload} | {f"labels.{key}": own for key, own in best.point.labels.items()}
        block = next(block for block in blocks if mark.items() <= block.items())
        numbers = range(block["labels.reruns"])
        due += [block | {"labels.rerun": number + 1, "settings.seed": first_seed + number} for number in numbers]
    return manifest.definition | {"matrix": blocks + due} if due else None


def keeping_reruns(definition: Settings, sweep: SweepDirectory) -> Settings:
    """A repeated command plans only the search."""
    blocks = usable_definition(sweep.read().definition)["matrix"] if sweep.is_tuning else []
    return definition | {"matrix": definition["matrix"] + [block for block in blocks if "labels.rerun" in block]}
