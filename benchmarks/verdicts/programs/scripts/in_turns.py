"""A DDP loop that trains 20 steps whenever the pipe `turn` gets a byte: torchrun --nproc-per-node 2 in_turns.py"""

import itertools
import time
from pathlib import Path

import torch
import torch.distributed as dist
from clips import Clips, option_parser
from pace import announce
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch_model import Classifier

STEPS_IN_TURN = 20

parser = option_parser(__doc__)
parser.add_argument("--turns", type=int, required=True)
options = parser.parse_args()
options.steps = options.turns * STEPS_IN_TURN

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.set_num_threads(1)
torch.manual_seed(0)
model = DistributedDataParallel(Classifier())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
batches = iter(DataLoader(Clips(options, rank), options.batch_size))

for _ in range(options.turns):
    if rank == 0:
        Path("turn").read_bytes()
    dist.barrier()
    started_s = time.perf_counter()
    for clips, labels in itertools.islice(batches, STEPS_IN_TURN):
        optimizer.zero_grad()
        cross_entropy(model(clips), labels).backward()
        optimizer.step()
    if rank == 0:
        announce("TURN", step_s=(time.perf_counter() - started_s) / STEPS_IN_TURN)

dist.destroy_process_group()
