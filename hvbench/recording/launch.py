"""A launch whose steps another loop than hvbench's takes: a user's own, or a baseline's."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from hvbench.config.run import MonitorConfig
from hvbench.recording.gpu_warnings import gpu_warnings
from hvbench.recording.rank_group import RankGroup
from hvbench.recording.recorder import Recorder
from hvbench.rundir.creation import claimed, new_run_folder, next_launch_number, require_unused
from hvbench.rundir.layout import RunDirectory

RunDir = str | os.PathLike[str] | None


@contextlib.contextmanager
def recorded_launch(
    group: RankGroup,
    run_dir: RunDir,
    monitor: MonitorConfig,
    *,
    continues: bool = False,
    notes: Sequence[str] = (),
    **facts: object,
) -> Iterator[Recorder]:
    """Records the block as a launch, with `facts` in its manifest. Entering it is collective.

    The run directory must be new, unless the launch `continues` the run in it.
    """
    with contextlib.ExitStack() as held:

        def claim() -> tuple[RunDirectory, int]:
            script_name = Path(sys.argv[0]).stem or "python"
            folder = Path(run_dir or new_run_folder(script_name))
            run = RunDirectory(folder.expanduser().resolve())
            held.enter_context(claimed(run))
            if not continues:
                require_unused(run, "Give another folder, or none for a new one in runs/.")
            return run, next_launch_number(run)

        # Arguments may hold secrets, so only the script is recorded.
        defaults = {"source": "api", "command": sys.argv[:1], "started_s": time.time()}
        run, number = group.from_chief(claim)
        warnings = gpu_warnings(group)
        recorder = Recorder(group, run, number, monitor, notes=[*warnings, *notes], **(defaults | facts))
        for warning in warnings:
            recorder.announce(f"Warning: {warning}")
        with recorder.recording():
            yield recorder
