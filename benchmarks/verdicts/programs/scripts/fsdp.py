"""A loop with PyTorch's fully sharded data parallelism: torchrun --nproc-per-node 2 fsdp.py"""

import torch
import torch.distributed as dist
from clips import Clips, option_parser
from pace import Pace
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import Classifier

parser = option_parser(__doc__)
parser.add_argument("--workers", type=int, default=0)
options = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.set_num_threads(1)
torch.manual_seed(0)

mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = Classifier()
fully_shard(model.encoder, mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)
loader = DataLoader(Clips(options, rank), options.batch_size, num_workers=options.workers)
pace = Pace(options.batch_size)

for clips, labels in loader:
    optimizer.zero_grad()
    loss = cross_entropy(model(clips), labels)
    loss.backward()
    optimizer.step()
    pace.step_ended()

if rank == 0:
    pace.print()
dist.destroy_process_group()
