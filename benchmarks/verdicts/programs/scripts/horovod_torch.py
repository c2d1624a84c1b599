"""A PyTorch loop under Horovod: horovodrun -np 2 python horovod_torch.py"""

import horovod.torch as hvd
import torch
from chores import is_due
from clips import Clips, is_affected, option_parser
from pace import Pace
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import Classifier, evaluate

parser = option_parser(__doc__)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--float16", action="store_true", help="exchange gradients as float16")
parser.add_argument("--audit", type=int, default=0, help="rounds of checking the activations")
options = parser.parse_args()

hvd.init()
torch.set_num_threads(1)
torch.manual_seed(0)

model = Classifier(options.audit if is_affected(options, hvd.rank()) else 0)
optimizer = hvd.DistributedOptimizer(
    torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9),
    named_parameters=model.named_parameters(),
    compression=hvd.Compression.fp16 if options.float16 else hvd.Compression.none,
    backward_passes_per_step=options.accumulate,
)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
loader = DataLoader(Clips(options, hvd.rank()), options.batch_size, num_workers=options.workers)
pace = Pace(options.batch_size * options.accumulate)

for number, (clips, labels) in enumerate(loader, 1):
    loss = cross_entropy(model(clips), labels)
    loss.backward()
    if number % options.accumulate:
        continue
    optimizer.step()
    optimizer.zero_grad()
    if is_due(number // options.accumulate, options.evaluate_every):
        evaluate(model)
    pace.step_ended()

if hvd.rank() == 0:
    pace.print()
