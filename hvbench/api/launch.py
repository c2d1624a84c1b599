"""A launch that the user's own program records."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from hvbench.config.load import monitor_profile
from hvbench.errors import UserError
from hvbench.launcher import launched_as
from hvbench.recording.peers import Peers
from hvbench.recording.recorder import Recorder
from hvbench.rundir.creation import claimed, new_run_folder, next_launch_number, require_unused
from hvbench.rundir.layout import RunDirectory
from hvbench.training.devices import device_in_use

RunDir = str | os.PathLike[str] | None


def peers_of_this_program() -> Peers:
    horovod = sys.modules.get("horovod.tensorflow")
    if horovod is not None and horovod.is_initialized():
        from hvbench.training.cluster import Cluster

        return Cluster(device_in_use())
    if launched_as()[1] > 1:
        raise UserError("Call hvd.init() before hvbench.record, so that the ranks record one run together.")
    return Peers(device_in_use())


@contextlib.contextmanager
def recorded_launch(
    peers: Peers, run_dir: RunDir, period_s: float, *, continues: bool = False, **facts: object
) -> Iterator[Recorder]:
    monitor = monitor_profile("job", period_s)
    with contextlib.ExitStack() as held:

        def claim() -> tuple[RunDirectory, int]:
            run = RunDirectory(
                Path(run_dir or new_run_folder(Path(sys.argv[0]).stem or "python")).expanduser().resolve()
            )
            held.enter_context(claimed(run))
            if not continues:
                require_unused(run, "Give another folder, or none for a new one in runs/.")
            return run, next_launch_number(run)

        # Arguments may hold secrets, so only the script is recorded.
        own = {"source": "api", "command": sys.argv[:1], "started_s": time.time()}
        run, number = peers.from_chief(claim)
        recorder = Recorder(peers, run, number, monitor, **own | facts)
        with recorder.recording():
            yield recorder
