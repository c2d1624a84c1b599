"""Keeping the scores of `hvbench evaluate` in the run directory, from which they reach the report."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hvbench.errors import explain
from hvbench.rundir.layout import RunDirectory, is_own_name
from hvbench.rundir.manifest import DataFacts, read_launches
from hvbench.rundir.scorings import Scoring, append_scorings
from hvbench.terminal import say
from hvbench.training.evaluation.scores import Scores


def keep_scores(
    run: RunDirectory,
    scores: Mapping[str, Scores],
    *,
    checkpoint: Path,
    step: int | None,
    data: DataFacts,
    overrides: Mapping[str, Any],
) -> None:
    """Appends each split's scores to the run. A run that cannot be written to costs a warning, and not the scores."""
    launches = read_launches(run)
    last_number = max(launches)
    checkpoint = checkpoint.resolve()
    run_path = run.path.resolve()
    is_runs_checkpoint = checkpoint.is_relative_to(run.checkpoints.resolve()) and is_own_name(checkpoint.name)
    if checkpoint.is_relative_to(run_path):
        checkpoint = checkpoint.relative_to(run_path)
    is_chosen_data = any(key.startswith("data.") for key in overrides)

    scorings = []
    for split, split_scores in scores.items():
        facts = {
            "time_s": time.time(),
            "checkpoint": str(checkpoint),
            "is_runs_checkpoint": is_runs_checkpoint,
            "step": step,
            "split": split,
            "data": data.path,
            "is_runs_data": _is_runs_split(launches[last_number].data, data, split, is_chosen_data),
            "settings": {key: value for key, value in overrides.items() if key != "data.path"},
        }
        scorings.append(Scoring.model_validate(facts | dataclasses.asdict(split_scores)))
    try:
        append_scorings(run, last_number, scorings)
    except OSError as error:
        say(f"The scores were not kept for the run's report. {explain(error)}")


def _is_runs_split(trained: DataFacts | None, scored: DataFacts, split: str, is_chosen_data: bool) -> bool:
    """Whether the scored examples are the run's. Without a stored fingerprint, only the run's own files count."""
    if trained is None:
        return False
    if split in trained.splits and trained.splits[split].fingerprint:
        return trained.splits[split].fingerprint == scored.splits[split].fingerprint
    return not is_chosen_data
