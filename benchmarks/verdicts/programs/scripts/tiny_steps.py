"""A million steps on a single weight: python tiny_steps.py"""

import os
import time

import torch
from pace import announce

STEPS = 1_000_000

torch.set_num_threads(1)
model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
example = torch.ones(1)

for step in range(1, STEPS + 1):
    optimizer.zero_grad()
    model(example).backward()
    optimizer.step()
    if step % 100_000 == 0:
        announce("STEP", step=step, pid=os.getpid())

time.sleep(1)  # The benchmark reads this process's memory after the last line.
