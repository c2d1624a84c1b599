"""A DDP job that knows nothing of hvbench. Without a launcher it forks its ranks, so that PyTorch loads only once."""

import argparse
import contextlib
import hashlib
import os
import signal
import tempfile
import threading
import time

import torch
import torch._dynamo  # The first optimizer would load it, in each rank.
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fork", type=int, default=0)
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--passes", type=int, default=1)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--busy-life", action="store_true", help="evaluate, save and log along the way")
parser.add_argument("--mishap", help="what happens to rank 1 after its 15th step")
parser.add_argument("--until", help="wait after the 15th step until this file is there")
options = parser.parse_args()


class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * options.steps * options.passes

    def __getitem__(self, index):
        time.sleep(0.004)  # slow storage
        if options.mishap == "dead storage" and index == 60 and dist.get_rank() == 1:
            threading.Event().wait()
        return torch.randn(32)


def meet_with(mishap):
    if mishap == "sleep":
        time.sleep(600)
    elif mishap == "deadlock":
        lock = threading.Lock()
        lock.acquire()
        lock.acquire(blocking=True)
    elif mishap == "spin":
        sum(range(10**14))
    elif mishap == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif mishap == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif mishap == "raise":
        raise KeyError("label")


def train():
    rank = dist.get_rank()
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    layers = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout())
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    for number, batch in enumerate(torch.utils.data.DataLoader(Numbers(), 4, num_workers=options.workers), 1):
        step, passes_left_over = divmod(number, options.passes)
        with model.no_sync() if passes_left_over else contextlib.nullcontext():
            loss = model(batch).square().mean()
            if options.mishap == "nan" and step > 15:
                loss = loss * float("nan")
            loss.backward()
        if passes_left_over:
            continue
        optimizer.step()
        optimizer.zero_grad()
        if options.busy_life:
            live_a_busy_life(layers, step, rank)
        if options.mishap == "skip" and not (step == 15 and rank == 1):
            dist.barrier()
        if step == 15 and rank == 1:
            meet_with(options.mishap)
        while step == 15 and options.until and not os.path.exists(options.until):  # noqa: PTH110
            time.sleep(0.05)
    weights = b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())
    os.write(1, f"weights {hashlib.sha256(weights).hexdigest()}\n".encode())


def train_and_leave():
    train()
    # Only now, when the model is gone. If DDP holds the last reference to a Gloo group, PyTorch can deadlock: it waits
    # for Gloo's threads with the interpreter lock held.
    dist.destroy_process_group()


def live_a_busy_life(layers, step, rank):
    if rank == 1:
        time.sleep(0.15)  # a slow logger
    if step % 12 == 0:
        layers.eval()
        with torch.no_grad():
            for _ in range(3):
                layers(torch.ones(4, 32))
        layers.train()
    if step % 14 == 0 and rank == 0:
        with tempfile.TemporaryFile() as file:
            torch.save(layers.state_dict(), file)


def forked_rank(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=options.fork)
    train_and_leave()


if options.fork:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(forked_rank, (f"{folder}/store",), options.fork, start_method="fork")
else:
    for ours, of_slurm in (("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS")):
        if ours not in os.environ:
            os.environ[ours] = os.environ[of_slurm]
    dist.init_process_group("gloo")
    train_and_leave()
