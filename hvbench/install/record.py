"""What a Horovod was built with. It lies in Horovod's own metadata.json, where the patched Horovod reads it too."""

import dataclasses
import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path

from hvbench.install.toolchain import package_version

RECORD_FILE = "horovod/metadata.json"


@dataclass(frozen=True)
class BuildRecord:
    tensorflow: str | None
    pytorch: str | None
    backends: list[str]
    pytorch_has_nccl: bool
    patches: str | None
    """A digest of all patches. None if an earlier hvbench, or someone else, built it."""

    def as_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)


def installed_record() -> BuildRecord | None:
    """What the installed Horovod was built with, or None if there is none."""
    version = package_version("horovod")
    if version is None:
        return None
    # Horovod's own build writes the frameworks' versions, whoever runs it.
    path = Path(str(importlib.metadata.distribution("horovod").locate_file(RECORD_FILE)))
    fields = json.loads(path.read_text()) if path.exists() else {}
    # Every hvbench names the backends in the version, as in 0.28.1+tf2.22.1.gloo.mpi.h5fb13ad5.
    backends: list[str] = [name for name in ("gloo", "mpi", "nccl") if name in version.split(".")]
    return BuildRecord(
        tensorflow=fields.get("tensorflow"),
        pytorch=fields.get("pytorch"),
        backends=backends,
        pytorch_has_nccl=fields.get("pytorch_has_nccl", False),
        patches=fields.get("patches"),
    )
