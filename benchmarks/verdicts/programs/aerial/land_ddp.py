"""DistributedDataParallel, set up by overrides: torchrun --nproc-per-node 2 land_ddp.py threads=1 workers=0"""

import ast
import logging
import sys
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from imagery import CataloguedTiles
from landnet import LandNet
from pace import Pace
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, DistributedSampler

log = logging.getLogger("land")


@dataclass
class Config:
    steps: int = 60
    batch_size: int = 32
    workers: int = 0
    threads: int = 1
    catalogue_rows: int = 200_000
    index_catalogue: bool = True
    elevation_side: int = 4096
    broadcast_buffers: bool = False
    dump_every: int = 0
    """Steps between two debug messages with the weights. The log's level hides them."""
    plain_kernels_on: int | None = None
    """A rank that goes without oneDNN, as on a host with another build of PyTorch."""

    @classmethod
    def from_overrides(cls, overrides):
        pairs = (override.split("=") for override in overrides)
        return cls(**{key: ast.literal_eval(value) for key, value in pairs})


class TerrainNet(LandNet):
    """Carries the region's map of elevations, which never changes, so that it is exported with the weights."""

    def __init__(self, elevation_side):
        super().__init__()
        self.register_buffer("elevation", torch.rand(elevation_side, elevation_side))

    def forward(self, images):
        return super().forward(images - self.elevation[: images.shape[2], : images.shape[3]])


def train(cfg, rank):
    examples = cfg.steps * cfg.batch_size * dist.get_world_size()
    tiles = CataloguedTiles(examples, cfg.catalogue_rows, cfg.index_catalogue)
    loader = DataLoader(tiles, cfg.batch_size, sampler=DistributedSampler(tiles), num_workers=cfg.workers)
    net = TerrainNet(cfg.elevation_side)
    average = AveragedModel(net.trunk, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    model = DDP(net, broadcast_buffers=cfg.broadcast_buffers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=cfg.steps)
    pace = Pace(cfg.batch_size)

    for step, (images, covers) in enumerate(loader, 1):
        optimizer.zero_grad(set_to_none=True)
        loss = F.cross_entropy(model(images), covers, label_smoothing=0.1)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        average.update_parameters(net.trunk)

        if cfg.dump_every and step % cfg.dump_every == 0:
            log.debug(f"step {step}: weights {net.state_dict()}")
        if step % 10 == 0:
            total = loss.detach().clone()
            dist.all_reduce(total)
            log.info("step %d: loss %.3f", step, total / dist.get_world_size())
        pace.step_ended()
    return pace


def main():
    cfg = Config.from_overrides(sys.argv[1:])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    logging.basicConfig(level=logging.INFO if rank == 0 else logging.WARNING)
    torch.manual_seed(3)
    torch.set_num_threads(cfg.threads)
    torch.backends.mkldnn.enabled = rank != cfg.plain_kernels_on
    pace = train(cfg, rank)
    if rank == 0:
        pace.print()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
