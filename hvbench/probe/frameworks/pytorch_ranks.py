"""The ranks of `torch.distributed`: who they are, what they send, and how long they wait for each other."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import weakref
from typing import Any, Sequence

from ..identity import Identity
from ..process import probe
from ..segments import Kind, Work
from ..wrapping import Hook, Noted, Timed, wrap
from .pytorch_gpu import Wait, note_collective

# What a ring sends for each byte of a collective's largest tensor, as a share of what it sends in an allreduce.
_SHARE_OF_ALLREDUCE = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced"), 1.0),
    **dict.fromkeys(("allgather", "_allgather_base", "all_gather_single", "allgather_coalesced"), 0.5),
    **dict.fromkeys(("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"), 0.5),
    **dict.fromkeys(
        ("broadcast", "reduce", "gather", "scatter", "alltoall", "alltoall_base", "all_to_all_single"), 0.5
    ),
    **dict.fromkeys(("barrier", "monitored_barrier"), 0.0),
}
_FIRST_BUCKET_BYTES = 1 << 20
_INVITATION_KEY = "hvbench/invitation"
_MAX_LOOKS_FOR_INVITATION = 30


class _Replica:
    """What one DistributedDataParallel exchanges."""

    def __init__(self, ddp: Any) -> None:
        weights = [weight for weight in ddp.module.parameters() if weight.requires_grad]
        self.parameters = sum(weight.numel() for weight in weights)
        self.size_bytes = sum(map(tensor_bytes, weights))
        self.has_comm_hook = False
        """A hook sends through calls that are counted by themselves."""
        self.last_bucket_bytes = 0
        self.closes_first_bucket: Any = None
        # Gradients are ready from the last layer to the first, and fill buckets in that order.
        limit_bytes = _FIRST_BUCKET_BYTES
        filled_bytes = 0
        for weight in reversed(weights):
            filled_bytes += tensor_bytes(weight)
            self.last_bucket_bytes = filled_bytes
            if filled_bytes >= limit_bytes:
                if self.closes_first_bucket is None:
                    self.closes_first_bucket = weight
                limit_bytes = ddp.bucket_bytes_cap
                filled_bytes = 0


class _Ranks:
    def __init__(self) -> None:
        self.replicas: weakref.WeakKeyDictionary[Any, _Replica] = weakref.WeakKeyDictionary()
        self.about_to_exchange: list[_Replica] = []
        self.looks_left = 0
        self.work_of_scatters: Work | None = None
        self.scatters: dict[int, set[int]] = {}
        """For each of FSDP's shards, the passes of that step after which its gradients were scattered."""


_ranks = _Ranks()


def tensor_bytes(value: Any) -> int:
    """The size of a tensor, or of the tensors in nested lists."""
    if isinstance(value, (list, tuple)):
        return sum(map(tensor_bytes, value))
    if isinstance(value, sys.modules["torch"].Tensor):
        return int(value.numel() * value.element_size())
    return 0


def expect_exchange(loss: Any) -> Any:
    """Has a backward pass under DDP turn into a wait when its last gradient is ready. Gives the hook's handle."""
    _look_for_invitation()
    replicas = _ranks.about_to_exchange
    _ranks.about_to_exchange = []
    if not replicas or loss.grad_fn is None:
        return None
    probe.collectives_begun += 1
    probe.timeline.work.exchanges += 1
    probe.timeline.work.add_exchanged(sum(replica.size_bytes for replica in replicas if not replica.has_comm_hook))
    return loss.grad_fn.register_prehook(_at_start_of_backward)


def _at_start_of_backward(gradients: Any) -> None:
    # DDP waits in a callback too. The engine runs them in order, and this one is queued first.
    sys.modules["torch"].autograd.Variable._execution_engine.queue_callback(_when_gradients_are_ready)


def _when_gradients_are_ready() -> None:
    if probe.timeline.innermost in (Kind.BACKWARD, Kind.OVERLAP):
        probe.is_in_gradient_exchange = True
        probe.safely(probe.timeline.switch, Kind.WAIT)


def note_first_gradients_left(gradients: Any = None) -> None:
    if probe.timeline.innermost is Kind.BACKWARD:
        probe.safely(probe.timeline.switch, Kind.OVERLAP)


def _when_first_bucket_is_full(gradients: Any) -> None:
    if probe.timeline.work.exchanges:
        note_first_gradients_left()


class _Collective(Wait):
    """Around the call that starts a collective. On a GPU, the device waits between the events on either side of it."""

    def __init__(self, share_of_allreduce: float) -> None:
        super().__init__()
        self._share_of_allreduce = share_of_allreduce

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = probe.timeline
        group = args[0]
        if probe.identity is None or group.size() == 1:
            return None
        size_bytes = max(map(tensor_bytes, args))
        if timeline.current.kind not in (Kind.EVALUATION, Kind.SAVING):
            timeline.work.add_exchanged(self._share_of_allreduce * size_bytes)
        timeline.note_collective(size_bytes)
        if group.size() == probe.identity.size:
            probe.collectives_begun += 1
        if not _ranks.replicas:  # DDP waits for all its streams at the end of the backward pass.
            note_collective()
        return super().before(args, kwargs)


class _BroadcastOfBuffers(Timed):
    """A model with buffers, such as batch norm's, makes the ranks meet before each forward pass too."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if probe.timeline.gpu_clock:  # The call returns at once, so only the count shows that the rank got here.
            probe.collectives_begun += 1
        state = super().before(args, kwargs)
        probe.timeline.current.is_buffer_wait = True
        return state


class _Init(Timed):
    """Around `init_process_group`, in which the ranks wait for each other for the first time."""

    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rank = kwargs.get("rank", -1)
        size = kwargs.get("world_size", -1)
        if 0 <= rank < size:
            probe.become_rank(Identity(int(rank), int(size)))
        elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            probe.become_rank()
        probe.timeline.enter(Kind.WAIT)
        return probe.timeline

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        state.leave(has_failed)
        if has_failed:
            return
        distributed = sys.modules["torch.distributed"]
        identity = Identity(distributed.get_rank(), distributed.get_world_size())
        probe.become_rank(identity)
        backend = str(distributed.get_backend())
        if backend in ("gloo", "nccl", "mpi"):
            probe.program.collectives = backend
        if os.environ.get("LOCAL_WORLD_SIZE") != str(identity.size) and identity.size > 1:
            _ranks.looks_left = _MAX_LOOKS_FOR_INVITATION
            _look_for_invitation()


def _look_for_invitation() -> None:
    """Where each host has a `monitor` of its own, rank 0's tells the others its address through the job's store."""
    if not _ranks.looks_left or probe.settings is None or probe.identity is None:
        return
    _ranks.looks_left -= 1
    with contextlib.suppress(RuntimeError, ValueError):  # The store is gone.
        store = sys.modules["torch.distributed.distributed_c10d"]._get_default_store()
        if probe.identity.rank == 0:
            store.set(_INVITATION_KEY, json.dumps(probe.settings.invitation))
            store.add(f"{_INVITATION_KEY}/is_set", 1)
            _ranks.looks_left = 0
        elif store.add(f"{_INVITATION_KEY}/is_set", 0):  # `get` would wait for the key.
            probe.found_invitation = store.get(_INVITATION_KEY).decode()
            _ranks.looks_left = 0


class _MakeReplica(Timed):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        super().before(args, kwargs)
        return [args[0]]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        super().after(state, result, has_failed)
        if has_failed or probe.identity is None or probe.identity.size == 1:
            return
        (ddp,) = state
        replica = _Replica(ddp)
        _ranks.replicas[ddp] = replica
        program = probe.program
        program.parallelism = "ddp"
        program.parameters = sum(replica.parameters for replica in _ranks.replicas.values())
        program.early_share = 1 - replica.last_bucket_bytes / max(replica.size_bytes, 1)
        if program.collectives is None:
            program.collectives = "gloo" if ddp.device_type == "cpu" else "nccl"
        if program.early_share:
            # The hook is on the node that DDP keeps for the weight. One on the weight itself would be saved with it.
            with sys.modules["torch"].enable_grad():
                view = replica.closes_first_bucket.view_as(replica.closes_first_bucket)
            if view.grad_fn is not None:
                view.grad_fn.next_functions[0][0].register_prehook(_when_first_bucket_is_full)
        replica.closes_first_bucket = None


class _ReplicaForward(Hook):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ddp = args[0]
        replica = _ranks.replicas.get(ddp)
        will_exchange = ddp.require_backward_grad_sync and sys.modules["torch"].is_grad_enabled()
        if replica is not None and will_exchange and replica not in _ranks.about_to_exchange:
            _ranks.about_to_exchange.append(replica)
        return None


def _note_comm_hook(args: tuple[Any, ...]) -> None:
    if args[0] in _ranks.replicas:
        _ranks.replicas[args[0]].has_comm_hook = True
        # Whatever it sends, it is not the plain gradients, so there is no halving left to advise.
        probe.program.is_compressed = True


def _note_fsdp(args: tuple[Any, ...]) -> None:
    probe.program.parallelism = "fsdp"


def _note_scatter(shards: Sequence[object]) -> None:
    """Counts by the shard, so that two models which each exchange once, as in a GAN, count as once."""
    if not shards:
        return
    work = probe.timeline.work
    if work is not _ranks.work_of_scatters:
        _ranks.work_of_scatters = work
        _ranks.scatters = {}
    passes = _ranks.scatters.setdefault(id(shards[0]), set())
    passes.add(work.passes)
    work.exchanges = max(work.exchanges, len(passes))


def _hook_collectives(module: Any) -> None:
    # These are below `dist.all_reduce` and the like, which torch.compile knows by their identity.
    for name, share_of_allreduce in _SHARE_OF_ALLREDUCE.items():
        wrap(module, f"ProcessGroup.{name}", _Collective(share_of_allreduce))
    wrap(module, "Work.wait", Wait())
    wrap(module, "init_process_group", _Init(Kind.WAIT))
    wrap(module, "new_group", Timed(Kind.WAIT))


def _hook_ddp(module: Any) -> None:
    ddp = module.DistributedDataParallel
    wrap(ddp, "__init__", _MakeReplica(Kind.WAIT))
    wrap(ddp, "forward", _ReplicaForward())
    wrap(ddp, "register_comm_hook", Noted(_note_comm_hook))
    wrap(ddp, "_distributed_broadcast_coalesced", _BroadcastOfBuffers(Kind.WAIT))


HOOKS = {
    "torch.distributed.distributed_c10d": _hook_collectives,
    "torch.nn.parallel.distributed": _hook_ddp,
    "torch.distributed.fsdp.fully_sharded_data_parallel": lambda module: wrap(
        module, "FullyShardedDataParallel.__init__", Noted(_note_fsdp)
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_state": lambda module: wrap(module, "FSDPState.init", Noted(_note_fsdp)),
    # These run only in a pass whose gradients are to be exchanged.
    "torch.distributed.fsdp._runtime_utils": lambda module: wrap(
        module, "_reduce_grad", Noted(lambda args: _note_scatter(args[1:2]))
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_param_group": lambda module: wrap(
        module, "foreach_reduce", Noted(lambda args: _note_scatter(args[0] if args else ()))
    ),
}
