"""A PyTorch job on made-up data, with one slow line. It knows nothing of hvbench.

torchrun --nproc-per-node 2 slow_job.py [--report-every STEPS]
"""

import argparse
import json

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--report-every", type=int, default=1)
options = parser.parse_args()


def report(model, step):
    weights = model.module[0].weight
    text = json.dumps({"step": step, "weights": weights.tolist()})
    with open("progress.json", "w") as file:  # noqa: PTH123
        file.write(text)


dist.init_process_group("gloo")
layers = [nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(2048, 128)
labels = torch.randint(10, (2048,))

for step in range(100):
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0 and step % options.report_every == 0:
        report(model, step)
dist.destroy_process_group()
