"""The values of a sweep's secret variables, in a file that only its owner can read and that a Slurm job sources."""

import os
import shlex
import stat
from pathlib import Path

from hvbench.config.credentials import Secrets
from hvbench.config.environment import secret_names
from hvbench.errors import UserError
from hvbench.files import replacing
from hvbench.rundir.sweep import SweepDirectory, SweepManifest

_OWNER_ONLY = 0o600
# Where release 0.1.0 wrote a variable's value, or a run may have printed it.
_OLD_TEXT_FILES = ("report.*", "*.csv", "slurm/*", "runs/*.log", "runs/*/report.*", "runs/*/launch-*/launch.json")
_OLD_RANK_LOGS = "runs/*/launch-*/host-*/*.log"


def secret_values(sweep: SweepDirectory, manifest: SweepManifest) -> dict[str, str]:
    """The value of each secret variable: the one given now, or else the one kept in the sweep's directory."""
    names = secret_names(manifest.definition)
    known = manifest.secret_variables
    if set(names) - known.keys():
        known = _kept_values(sweep.secrets) | known
    missing = [name for name in names if name not in known]
    if missing:
        flags = " ".join(f"--set environment.{name}=VALUE" for name in missing)
        raise UserError(f"The sweep needs {', '.join(missing)}, which {sweep.secrets} does not give you. Add: {flags}")
    return {name: known[name] for name in names}


def _kept_values(path: Path) -> dict[str, str]:
    try:
        words = shlex.split(os.fsdecode(path.read_bytes()))
    except (OSError, ValueError):
        return {}
    assignments = [word.partition("=") for word in words if "=" in word]
    return {name: value for name, _, value in assignments}


def keep_secret_values(sweep: SweepDirectory, values: dict[str, str]) -> bool:
    """Writes the values into secrets.sh. Returns False, and keeps none, if others could read that file."""
    if not values:
        sweep.secrets.unlink(missing_ok=True)
        return True
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in values.items()]
    with replacing(sweep.secrets) as partial, open(partial, "xb", opener=_open_for_owner) as file:
        is_private = not os.fstat(file.fileno()).st_mode & (stat.S_IRGRP | stat.S_IROTH)
        if is_private:
            file.write(os.fsencode("".join(lines)))
    return is_private


def _open_for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, _OWNER_ONLY)


def close_off_old_leaks(sweep: SweepDirectory, previous: SweepManifest) -> None:
    """Makes each file that holds a secret readable by its owner alone, if release 0.1.0 stored one in sweep.json."""
    if not previous.secret_variables:
        return
    secrets = Secrets(previous.secret_variables)
    for run in previous.runs:
        if sweep.state(run).cause:
            sweep.set_state(run)  # A state is read without the values, so this writes it back without them.
    for pattern in (*_OLD_TEXT_FILES, _OLD_RANK_LOGS):
        for path in sweep.path.glob(pattern):
            if path.is_file() and not path.is_symlink() and secrets.are_in(path.read_text(errors="replace")):
                path.chmod(_OWNER_ONLY)
