"""Fully sharded training in micro-batches: torchrun --nproc-per-node 2 land_fsdp.py"""

import argparse
import itertools

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from imagery import Tiles
from landnet import LandNet
from pace import Pace
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader


class Engine:
    def __init__(self, args):
        self.args = args
        self.model = LandNet(blocks=2, head_width=1024)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for unit in (self.model.trunk, self.model.head, self.model):
            fully_shard(unit, mesh=mesh, reshard_after_forward=False)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.criterion = torch.nn.CrossEntropyLoss()

    def train_step(self, micro_batches):
        for number, (images, covers) in enumerate(micro_batches, 1):
            exchanges = self.args.exchange == "each" or number == len(micro_batches)
            self.model.set_requires_gradient_sync(exchanges)
            self.model.set_reshard_after_backward(exchanges)
            loss = self.criterion(self.model(images), covers) / len(micro_batches)
            loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def snapshot(self):
        weights, moments = get_state_dict(self.model, self.optimizer)
        dcp.save({"model": weights, "optimizer": moments}, checkpoint_id="latest")

    def fit(self):
        args = self.args
        model = self.model
        model.train()
        tiles = Tiles(args.steps * args.micro_batches * args.micro_batch_size, seed=dist.get_rank())
        batches = iter(DataLoader(tiles, args.micro_batch_size))
        pace = Pace(args.micro_batches * args.micro_batch_size)
        for step in range(1, args.steps + 1):
            self.train_step(list(itertools.islice(batches, args.micro_batches)))
            if step % args.snapshot_interval == 0:
                self.snapshot()
            pace.step_ended()
        return pace


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--micro-batches", type=int, default=4)
    parser.add_argument("--micro-batch-size", type=int, default=6)
    parser.add_argument(
        "--exchange",
        choices=["each", "last"],
        default="last",
        help="the micro-batches after which gradients are scattered and the gathered weights are dropped",
    )
    parser.add_argument("--snapshot-interval", type=int, default=1000)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(3)
    pace = Engine(args).fit()
    if dist.get_rank() == 0:
        pace.print()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
