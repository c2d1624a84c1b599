"""PyTorch's own modules under DistributedDataParallel, set up as PyTorch's tuning guide advises."""

import atexit
import contextlib
import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from hvbench.baselines import torch_hooks
from hvbench.baselines.loop import Trainer, main, precision_for
from hvbench.baselines.rendezvous import addresses, interface, place_on_host
from hvbench.baselines.task import Step
from hvbench.baselines.torch_models import build
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import AdamConfig
from hvbench.config.run import RunConfig
from hvbench.data.vocabulary import PAD
from hvbench.host.placement import cpu_device, gpu_for, threads_for, wants_tf32
from hvbench.probe.gpu_clock import pci_bus_id
from hvbench.probe.identity import launched_as
from hvbench.recording.rank_group import Device, RankGroup, Result
from hvbench.tensorflow_start import tune_process


class _TorchRanks(RankGroup):
    """The ranks, talking through torch.distributed."""

    def all_gather(self, value: Result) -> list[Result]:
        values = [value] * self.size
        torch.distributed.all_gather_object(values, value)
        return values


def _claim_device(config: RunConfig) -> Device:
    local_rank, local_ranks = place_on_host()
    threads = config.threads or threads_for(local_ranks)
    torch.set_num_threads(threads)
    if config.device == "cpu" or not torch.cuda.device_count():
        return cpu_device(config, threads, "PyTorch")
    ordinal = gpu_for(local_rank, local_ranks, torch.cuda.device_count())
    torch.cuda.set_device(ordinal)
    capability = torch.cuda.get_device_capability()
    torch.backends.cuda.matmul.allow_tf32 = wants_tf32(capability)
    torch.backends.cudnn.allow_tf32 = wants_tf32(capability)
    return Device("gpu", threads, pci_bus_id(ordinal), capability)


def _join_ranks(device: Device) -> RankGroup:
    rank, ranks = launched_as()
    backend = "nccl" if device.kind == "gpu" else "gloo"
    os.environ["GLOO_SOCKET_IFNAME"] = interface()
    torch.distributed.init_process_group(backend, f"tcp://{addresses()[0]}", world_size=ranks, rank=rank)
    atexit.register(torch.distributed.destroy_process_group)
    group = _TorchRanks(device, rank, ranks)
    group.collectives = backend
    return group


@contextlib.contextmanager
def _arithmetic(place: str, precision: str) -> Iterator[None]:
    """For a forward pass, which also decides the kernels of its backward pass."""
    with contextlib.ExitStack() as choices:
        if precision != "float32":
            choices.enter_context(torch.autocast(place, getattr(torch, precision)))
        if precision != "float32" and place == "cpu":
            # On short sentences in 16 bits, the fused attention's backward pass takes as long as all the rest.
            choices.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


def start(config: RunConfig) -> Trainer:
    adam = config.optimizer
    assert isinstance(adam, AdamConfig)
    assert not isinstance(config.model, NetworkConfig)
    if config.is_text:
        # The guide advises an allocator that keeps freed memory. For the image models' small tensors, glibc does.
        tune_process()
    torch.set_flush_denormal(True)  # As TensorFlow does.
    group = _join_ranks(_claim_device(config))
    place = "cuda" if group.device.kind == "gpu" else "cpu"
    precision = precision_for(config, group)
    torch.manual_seed(config.seed * group.size + group.rank)  # DDP gives all ranks the first weights of rank 0.
    network = build(config).to(place)
    if config.exchange.every_steps > 1:
        # The averager puts the weights back in this layout, and the fused update needs all its tensors in one.
        network.to(memory_format=torch.contiguous_format)
    model = nn.parallel.DistributedDataParallel(
        network,
        gradient_as_bucket_view=True,
        forward_sync_buffers=False,
        bucket_cap_mb=torch_hooks.bucket_cap_mb(config),
    )
    averager = torch_hooks.register(config, model, group, precision)
    optimizer = torch.optim.Adam(model.parameters(), betas=(adam.beta1, adam.beta2), eps=adam.epsilon, fused=True)
    no_label = PAD if config.is_text else -1
    loss_sum = nn.CrossEntropyLoss(reduction="sum", label_smoothing=config.model.label_smoothing, ignore_index=no_label)
    scaler = torch.amp.GradScaler(place, init_scale=config.loss_scale.initial, enabled=precision == "float16")

    def compile_loss() -> None:
        nonlocal loss_sum
        loss_sum = torch.compile(loss_sum, dynamic=config.is_text)

    def take_step(step: Step) -> float:
        optimizer.param_groups[0]["lr"] = step.learning_rate
        losses = []
        for number, arrays in enumerate(step.passes, 1):
            *inputs, labels = [torch.from_numpy(array).to(place) for array in arrays]
            is_last_pass = number == len(step.passes)
            with contextlib.nullcontext() if is_last_pass else model.no_sync():
                with _arithmetic(place, precision):
                    loss = loss_sum(model(*inputs), labels.flatten().long()) / step.global_loss_terms
                scaler.scale(loss * group.size).backward()  # DDP takes the mean over ranks.
            losses.append(loss)
        scaler.step(optimizer)
        scaler.update()
        if averager:
            # It leaves out weights that have no gradient, so it must come before those are cleared.
            averager.average_parameters(model.parameters())
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses)

    def score_terms(arrays: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
        *inputs, labels = [torch.from_numpy(array).to(place) for array in arrays]
        labels = labels.flatten().long()
        model.eval()
        with torch.no_grad(), _arithmetic(place, precision):
            logits = network(*inputs).float()
        model.train()
        counts = labels != no_label
        logits = logits[counts]
        labels = labels[counts]
        return {
            "cross_entropy": nn.functional.cross_entropy(logits, labels, reduction="none").cpu().numpy(),
            "correct": (logits.argmax(1) == labels).cpu().numpy(),
        }

    parameters = sum(weights.numel() for weights in model.parameters())
    return Trainer(group, precision, parameters, take_step, score_terms, compile_loss)


if __name__ == "__main__":
    main("ddp", start)
