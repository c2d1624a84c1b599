"""Finding the Horovod job that a user's program has started. hvbench never starts one for it."""

import sys

from hvbench.errors import UserError
from hvbench.probe.identity import launched_as
from hvbench.recording.rank_group import Device, RankGroup, SingleRank


def count_ranks(caller: str) -> int:
    """How many ranks would record together. Talks to none of them. `caller` is the public name, for messages."""
    if _horovod_is_running():
        return sys.modules["horovod.tensorflow"].size()
    if launched_as().size == 1:
        return 1
    if "horovod.torch" in sys.modules:
        raise UserError(
            f"{caller} records TensorFlow programs, and this one uses horovod.torch. Take it out, and record the job "
            "as it is: `hvbench monitor --run-dir DIR -- horovodrun ...`."
        )
    raise UserError(f"Call hvd.init() before you use {caller}, so that the ranks record one run together.")


def this_rank() -> int:
    return sys.modules["horovod.tensorflow"].rank() if _horovod_is_running() else 0


def join_ranks(device: Device) -> RankGroup:
    """Collective: it returns once every rank has called it."""
    if not _horovod_is_running():
        return SingleRank(device)
    from hvbench.api.graph_ranks import GraphRanks  # It imports Horovod, which one process can do without.

    return GraphRanks(device)


def _horovod_is_running() -> bool:
    horovod = sys.modules.get("horovod.tensorflow")
    return horovod is not None and horovod.is_initialized()
