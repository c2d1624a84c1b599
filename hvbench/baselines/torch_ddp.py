"""PyTorch's own modules under DistributedDataParallel, with its fused Adam."""

import atexit
import contextlib
import itertools
import os

import numpy as np
import torch
from torch import nn

from hvbench.baselines.loop import Trainer, main, precision_for
from hvbench.baselines.rendezvous import addresses, interface, place_on_host
from hvbench.baselines.task import Step, position_signal
from hvbench.config.models import DeepMnistConfig, SmallCnnConfig, TransformerConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import AdamConfig
from hvbench.config.run import RunConfig
from hvbench.data.vocabulary import PAD
from hvbench.host.placement import cpu_device, gpu_for, threads_for, wants_tf32
from hvbench.probe.gpu_clock import pci_bus_id
from hvbench.probe.identity import launched_as
from hvbench.recording.rank_group import Device, RankGroup, Result


class _Transformer(nn.Module):
    """PyTorch's own Transformer. Unlike hvbench's, it has one dropout rate, and biases in its attention."""

    def __init__(self, config: TransformerConfig, signal: np.ndarray) -> None:
        super().__init__()
        self.signal = nn.Buffer(torch.from_numpy(signal))
        self.scale = config.d_model**0.5
        self.embedding = nn.Embedding(config.vocabulary_size, config.d_model)
        self.dropout = nn.Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        self.body = nn.Transformer(
            d_model=config.d_model,
            nhead=config.heads,
            num_encoder_layers=config.layers,
            num_decoder_layers=config.layers,
            dim_feedforward=config.d_ff,
            dropout=config.dropout,
            layer_norm_eps=1e-6,
            batch_first=True,
            norm_first=True,
        )

    def _embedded(self, ids: torch.Tensor) -> torch.Tensor:
        return self.dropout(self.embedding(ids) * self.scale + self.signal[: ids.shape[1]])

    def forward(self, source: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        future = nn.Transformer.generate_square_subsequent_mask(previous.shape[1], previous.device)
        padding = source == PAD
        final = self.body(
            self._embedded(source),
            self._embedded(previous),
            tgt_mask=future,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return nn.functional.linear(final, self.embedding.weight).flatten(0, 1)


class _Images(nn.Module):
    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images.permute(0, 3, 1, 2))


def _deep_mnist(config: DeepMnistConfig) -> list[nn.Module]:
    return [
        *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(1024, 10)),
    ]


def _small_cnn(config: SmallCnnConfig) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for channels, filters in itertools.pairwise([1, *config.filters]):
        layers += [nn.Conv2d(channels, filters, config.kernel_side), nn.ReLU(inplace=True)]
    dense = [nn.Linear(config.features, config.hidden), nn.ReLU(), nn.Dropout(config.dropout)]
    return [*layers, nn.Flatten(), *dense, nn.Linear(config.hidden, 10)]


def build(config: RunConfig) -> nn.Module:
    if isinstance(config.model, TransformerConfig):
        return _Transformer(config.model, position_signal(config, config.model.d_model))
    if isinstance(config.model, DeepMnistConfig):
        return _Images(_deep_mnist(config.model))
    assert isinstance(config.model, SmallCnnConfig)
    return _Images(_small_cnn(config.model))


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


def start(config: RunConfig) -> Trainer:
    adam = config.optimizer
    assert isinstance(adam, AdamConfig)
    group = _join_ranks(_claim_device(config))
    place = "cuda" if group.device.kind == "gpu" else "cpu"
    precision = precision_for(config, group)
    model = nn.parallel.DistributedDataParallel(
        build(config).to(place), gradient_as_bucket_view=True, broadcast_buffers=False
    )
    assert not isinstance(config.model, NetworkConfig)
    optimizer = torch.optim.Adam(model.parameters(), betas=(adam.beta1, adam.beta2), eps=adam.epsilon, fused=True)
    loss_sum = nn.CrossEntropyLoss(
        reduction="sum", label_smoothing=config.model.label_smoothing, ignore_index=PAD if config.is_text else -1
    )
    scaler = torch.amp.GradScaler(place, init_scale=config.loss_scale.initial, enabled=precision == "float16")
    low_dtype = torch.float16 if precision == "float16" else torch.bfloat16

    def take_step(step: Step) -> float:
        optimizer.param_groups[0]["lr"] = step.learning_rate
        losses = []
        for number, arrays in enumerate(step.passes, 1):
            tensors = [torch.from_numpy(array).to(place) for array in arrays]
            *inputs, labels = tensors
            is_last_pass = number == len(step.passes)
            with contextlib.nullcontext() if is_last_pass else model.no_sync():
                with torch.autocast(place, low_dtype, enabled=precision != "float32"):
                    loss = loss_sum(model(*inputs), labels.flatten().long()) / step.global_loss_terms
                scaler.scale(loss * group.size).backward()  # DDP takes the mean over ranks.
            losses.append(loss)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses)

    return Trainer(group, precision, sum(weights.numel() for weights in model.parameters()), take_step)


if __name__ == "__main__":
    main(start)
