"""Trains under Horovod, on some batches against an adversary: horovodrun -np 2 python land_horovod.py"""

import argparse
import os
import random

import horovod.torch as hvd
import torch
import torch.nn.functional as F
from imagery import SIDE, PhotographedTiles
from landnet import LandNet
from pace import Pace
from torch.utils.data import DataLoader

STEPS_PER_HARDENING = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--num-workers", type=int, default=0)
parser.add_argument("--hardening-rounds", type=int, default=16, help="of gradient ascent, on one batch in five")
parser.add_argument("--seed-by-rank", action="store_true", help="each rank draws for itself which batches are hardened")
parser.add_argument("--photo-sides", type=int, nargs=2, default=[SIDE, SIDE], help="in pixels, of each rank's survey")
parser.add_argument("--bind-by", choices=["none", "local_rank", "cross_rank"], default="none", help="picks a core")


def hardened_steps(steps, seed):
    draws = random.Random(seed)
    return {first + draws.randrange(STEPS_PER_HARDENING) for first in range(0, steps, STEPS_PER_HARDENING)}


def harden(model, images, covers, rounds):
    """Moves the images a little, in the direction in which the loss grows."""
    for _ in range(rounds):
        images = images.detach().requires_grad_()
        (slope,) = torch.autograd.grad(F.cross_entropy(model(images), covers), images)
        images = images + slope.sign() / 255
    return images.detach()


def train(args, model, optimizer, loader):
    hardened = hardened_steps(args.steps, 3 + hvd.rank() if args.seed_by_rank else 3)
    pace = Pace(args.batch_size)
    model.train()
    for batch_idx, (data, target) in enumerate(loader):
        if batch_idx in hardened:
            data = harden(model, data, target, args.hardening_rounds)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data), target)
        loss.backward()
        optimizer.step()
        if batch_idx % 20 == 0:
            mean_loss = hvd.allreduce(loss.detach(), name="mean_loss")
            if hvd.rank() == 0:
                print(f"batch {batch_idx}: loss {mean_loss:.3f}")
        pace.step_ended()
    return pace


def main():
    args = parser.parse_args()
    hvd.init()
    if args.bind_by != "none":
        number = hvd.local_rank() if args.bind_by == "local_rank" else hvd.cross_rank()
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[number]])
    torch.manual_seed(3)

    tiles = PhotographedTiles(args.steps * args.batch_size, args.photo_sides[hvd.rank()], seed=hvd.rank())
    loader = DataLoader(tiles, args.batch_size, num_workers=args.num_workers)
    model = LandNet(blocks=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005 * hvd.size(), momentum=0.9)
    optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    pace = train(args, model, optimizer, loader)
    if hvd.rank() == 0:
        pace.print()


if __name__ == "__main__":
    main()
