"""Where things are in a run directory. docs/run-directory.md describes them."""

import re
from dataclasses import dataclass
from pathlib import Path

FORMAT_VERSION = 1
SWEEP_MANIFEST = "sweep.json"
PERIODIC_NAME = re.compile(r"step-\d+")
BEST_NAME = re.compile(r"val_loss=-?\d+\.\d{4}-step-\d+")
DAMAGED_FOLDER = "damaged"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "run.json"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    @property
    def invitation(self) -> Path:
        return self.path / ".invitation"

    @property
    def vocabulary(self) -> Path:
        return self.path / "vocabulary.model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def best_checkpoints(self) -> Path:
        return self.checkpoints / "best"

    @property
    def mlflow(self) -> Path:
        return self.path / "mlflow"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def launch(self, number: int) -> Path:
        return self.path / f"launch-{number}"

    def launch_numbers(self) -> list[int]:
        matches = (re.fullmatch(r"launch-(\d+)", folder.name) for folder in self.path.glob("launch-*"))
        return sorted(int(match[1]) for match in matches if match)


def launch_manifest(launch_folder: Path) -> Path:
    return launch_folder / "launch.json"


def bolt_config(launch_folder: Path) -> Path:
    return launch_folder / "bolt-config.txt"


def host_folder(launch_folder: Path, host_number: int) -> Path:
    """The folder of a host's tables. It is numbered, because a host's name is the user's text and no safe path."""
    return launch_folder / f"host-{host_number}"


def profile_folder(launch_folder: Path) -> Path:
    return launch_folder / "profile"


def rank_log(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def rank_lines(folder: Path, rank: int) -> Path:
    return folder / f"lines-rank-{rank}.jsonl"


def periodic_name(step: int) -> str:
    return f"step-{step}"


def best_name(validation_loss: float, step: int) -> str:
    return f"val_loss={validation_loss:.4f}-step-{step}"


def is_own_name(name: str) -> bool:
    """Whether a run saves checkpoints under such a name."""
    return bool(PERIODIC_NAME.fullmatch(name) or BEST_NAME.fullmatch(name))


def step_in_name(name: str) -> int:
    return int(name.rpartition("step-")[2])


def loss_in_name(name: str) -> float:
    return float(name.removeprefix("val_loss=").rpartition("-step-")[0])
