"""Horovod's elastic mode. Each change of hosts ends a launch, and the next resumes from its newest checkpoint."""

import contextlib
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import horovod.tensorflow as hvd
from horovod.common.elastic import ObjectState, run_fn
from horovod.common.exceptions import HorovodInternalError

from hvbench.errors import ContactLost, UserError
from hvbench.terminal import say
from hvbench.training.devices import claim_device
from hvbench.training.horovod_ranks import restart_horovod, start_horovod
from hvbench.training.request import TrainRequest


class Membership(ObjectState):
    """All that Horovod hands from launch to launch: where the run is."""

    run_dir: Path | None

    def __init__(self) -> None:
        super().__init__(lambda value: hvd.broadcast_object(value, name="membership"), hvd.rank, run_dir=None)

    def join(self, run_dir: Path) -> None:
        self.run_dir = run_dir
        self.save()

    @property
    def is_changing(self) -> bool:
        """Whether horovodrun has announced a change of hosts. It tells only rank 0."""
        return not self._host_messages.empty()


def train_elastically(request: TrainRequest, launch: Callable[[TrainRequest, Membership], Any]) -> Any:
    """Calls `launch` again after each change of hosts or loss of a rank, until one returns."""
    if request.overrides.get("benchmark"):
        raise UserError("An elastic job resumes from checkpoints, and --benchmark saves none.")

    def attempt(membership: Membership) -> Any:
        gc.collect()  # The model of the launch before.
        this_request = request.restarted(membership.run_dir) if membership.run_dir else request
        try:
            return launch(this_request, membership)
        except ContactLost as error:
            say(f"{error} Going on with the ranks that are left.")
            raise HorovodInternalError from None

    machine = request.machine_config()
    start_horovod(machine)
    # Before Horovod's first broadcast starts TensorFlow. The launch raises a problem again, on all ranks.
    with contextlib.suppress(UserError):
        claim_device(machine, hvd.local_rank(), hvd.local_size())
    return run_fn(attempt, restart_horovod)(Membership())
