"""A DDP loop that hangs, or only seems to: torchrun --nproc-per-node 2 stuck_ddp.py deadlock"""

import io
import time
from pathlib import Path

import mishaps
import torch
import torch.distributed as dist
from clips import test_batches
from pace import Pace
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch_model import Classifier, evaluate

parser = mishaps.option_parser(__doc__, ["skip", "long-first-step", "long-evaluation", "long-save"])
parser.add_argument("--pause-s", type=float, default=16)
options = parser.parse_args()


class RemoteFile(io.RawIOBase):
    """A file on a server that takes a checkpoint of 2.2 MB in `--pause-s`."""

    def write(self, data):
        time.sleep(options.pause_s * len(data) / 2.2e6)
        with Path("checkpoint.pt").open("ab") as file:
            return file.write(data)


def tune_kernels(module, inputs):
    tuning.remove()
    deadline_s = time.monotonic() + options.pause_s
    while time.monotonic() < deadline_s:
        torch.ones(256, 256).matmul(torch.ones(256, 256))


dist.init_process_group("gloo")
is_chosen = dist.get_rank() == options.rank
torch.set_num_threads(1)
classifier = Classifier()
model = DistributedDataParallel(classifier)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if options.mishap == "long-first-step" and is_chosen:
    tuning = classifier.register_forward_pre_hook(tune_kernels)

pace = Pace(32)
for step, (clips, labels) in enumerate(DataLoader(test_batches(60), batch_size=None), 1):
    optimizer.zero_grad()
    loss = cross_entropy(model(clips), labels)
    loss.backward()
    optimizer.step()
    pace.step_ended()

    mishap = None
    if step == mishaps.AT_STEP and is_chosen:
        mishap = options.mishap
        mishaps.begin()
    if mishap in mishaps.BETWEEN_STEPS:
        mishaps.BETWEEN_STEPS[mishap]()
    if mishap == "long-evaluation":
        deadline_s = time.monotonic() + options.pause_s
        while time.monotonic() < deadline_s:
            evaluate(classifier)
    if mishap == "long-save":
        torch.save(classifier.state_dict(), RemoteFile())
    if step % 10 == 0 and mishap != "skip":
        dist.barrier()

if dist.get_rank() == 0:
    pace.print()
dist.destroy_process_group()
