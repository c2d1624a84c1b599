"""Which files of a run or sweep directory are its records, as against the reports and notes that lie beside them."""

import os
import re
from pathlib import Path

_MANIFESTS = ("run.json", "sweep.json")
_RECORD_NAME = re.compile(
    r"run\.json|\.lock|stop|vocabulary\.model|checkpoints|launch-\d+|mlflow|tensorboard"
    r"|sweep\.json|secrets\.sh|runs|slurm"
)


def _is_run_or_sweep(folder: Path) -> bool:
    """Whether a folder has one of our manifests. Other programs write a run.json too, so its content decides."""
    for name in _MANIFESTS:
        if os.access(folder / name, os.R_OK) and (folder / name).is_file():
            with (folder / name).open("rb") as manifest:
                if re.search(rb'"hvbench-(run|sweep)"', manifest.read(1024)):
                    return True
    return False


def records_of(folder: Path) -> list[Path]:
    """The records directly in a folder. There are none unless it is a run or a sweep."""
    if not _is_run_or_sweep(folder):
        return []
    return [path for path in folder.iterdir() if _RECORD_NAME.fullmatch(path.name)]


def is_record(path: Path) -> bool:
    """Whether an absolute path is a record of the nearest run or sweep around it. A sweep's runs have reports too."""
    for folder in path.parents:
        if _is_run_or_sweep(folder):
            return bool(_RECORD_NAME.fullmatch(path.relative_to(folder).parts[0]))
    return False
