"""The page of results, from whichever parts have run."""

import platform
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from benchmarks.common import markdown_table
from benchmarks.speed.part import Findings, Part
from benchmarks.speed.targets import Outcome
from hvbench import units
from hvbench.files import write_atomically
from hvbench.host.hardware import cpu_name, usable_cores
from hvbench.install.toolchain import package_version

_NOT_MEASURED = Outcome("not measured", "")
_INTRODUCTION = (
    "# Speed\n\nTwo ranks over Gloo, unless a section says otherwise. Brackets hold 95% intervals. "
    "A target is met only if the whole interval meets it. It is not shown if the figure meets it and the interval "
    "does not. [The last table](#where-and-when) gives the machine and the commit of each part."
)


class PartResult(BaseModel):
    findings: Findings
    machine: str
    conditions: str
    commits: list[str]
    duration_s: float

    @property
    def meets_its_targets(self) -> bool:
        return all(outcome.met == "yes" for outcome in self.findings.outcomes.values())


def this_machine() -> str:
    packages = {"TensorFlow": "tensorflow", "Keras": "keras", "PyTorch": "torch"}
    versions = [f"{name} {package_version(package)}" for name, package in packages.items() if package_version(package)]
    return ", ".join([f"{usable_cores():g} cores of {cpu_name()}", f"Python {platform.python_version()}", *versions])


def write_result(folder: Path, part: Part, result: PartResult) -> None:
    write_atomically(folder / part.name / "result.json", result.model_dump_json(indent=2))


def read_result(folder: Path, part: Part) -> PartResult | None:
    file = folder / part.name / "result.json"
    return PartResult.model_validate_json(file.read_bytes()) if file.exists() else None


def page_text(folder: Path, parts: Iterable[Part]) -> str:
    targets = []
    sections = []
    origins = []
    for part in parts:
        result = read_result(folder, part)
        outcomes = result.findings.outcomes if result else {}
        for target in part.targets:
            outcome = outcomes.get(target, _NOT_MEASURED)
            targets.append([target, outcome.measured, outcome.met])
        if result is None:
            origins.append([f"`{part.name}`", "not measured", "", "", ""])
            continue
        sections.append(result.findings.text)
        commits = ", ".join(result.commits)
        origins.append(
            [f"`{part.name}`", result.machine, result.conditions, commits, units.duration(result.duration_s)]
        )
    blocks = [
        _INTRODUCTION,
        markdown_table(["Target", "Measured", "Met"], targets),
        *sections,
        "## Where and when",
        markdown_table(["Part", "Machine", "Conditions", "Commit", "Took"], origins),
    ]
    return "\n\n".join(blocks) + "\n"
