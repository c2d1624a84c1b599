"""A loop with PyTorch's DistributedDataParallel: torchrun --nproc-per-node 2 ddp.py"""

import contextlib
import gc

import torch
import torch.distributed as dist
from chores import Dashboard, concordance, is_due
from clips import WIDTH, Clips, is_affected, option_parser
from pace import Pace
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch_model import Classifier, evaluate

parser = option_parser(__doc__)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--no-sync", action="store_true", help="exchange only after a step's last batch")
parser.add_argument("--float16", action="store_true", help="exchange gradients as float16")
parser.add_argument("--compile", choices=["static", "dynamic"])
parser.add_argument("--audit", type=int, default=0, help="rounds of checking the activations")
parser.add_argument("--clip-outliers", action="store_true", help="clip the gradients of the activations")
parser.add_argument("--log-ms", type=float, default=0)
parser.add_argument("--log-in-thread", action="store_true")
parser.add_argument("--metrics-every", type=int, default=0)
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--collect-every", type=int, default=0)
parser.add_argument("--candidates", type=int, default=0, help="small objects that a step makes and keeps for a while")
parser.add_argument("--freeze", action="store_true")
options = parser.parse_args()


def clip_outliers(gradient):
    limit = gradient.abs().flatten().sort().values[-100]
    return gradient.clamp(-limit, limit)


def clip_outliers_in_backward(module, inputs, output):
    output.register_hook(clip_outliers)


dist.init_process_group("gloo")
rank = dist.get_rank()
affected = is_affected(options, rank)
torch.set_num_threads(1)
torch.manual_seed(0)

classifier = Classifier(options.audit if affected else 0)
if options.clip_outliers and affected:
    classifier.encoder.register_forward_hook(clip_outliers_in_backward)
if options.compile:
    torch.compiler.config.recompile_limit = 64
    classifier.compile(backend="aot_eager", dynamic=options.compile == "dynamic")
model = DistributedDataParallel(classifier)
if options.float16:
    model.register_comm_hook(None, fp16_compress_hook)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loader = DataLoader(Clips(options, rank), options.batch_size, num_workers=options.workers)
dashboard = Dashboard(options.log_ms, options.log_in_thread)
vocabulary = torch.randn(40_000 if options.save_every else 0, WIDTH)
pace = Pace(options.batch_size * options.accumulate)
if options.freeze:
    gc.freeze()

step = 0
for number, (clips, labels) in enumerate(loader, 1):
    ends_step = number % options.accumulate == 0
    with model.no_sync() if options.no_sync and not ends_step else contextlib.nullcontext():
        scores = model(clips)
        loss = cross_entropy(scores, labels)
        loss.backward()
    if not ends_step:
        continue
    optimizer.step()
    optimizer.zero_grad()
    step += 1

    if options.log_ms and affected:
        dashboard.log(loss.item())
    if is_due(step, options.metrics_every):
        agreement = concordance(scores.flatten().tolist() * 4)
    if options.candidates:
        candidates = [[step] for _ in range(options.candidates)]
    if is_due(step, options.collect_every):
        gc.collect()
    if is_due(step, options.save_every) and rank == 0:
        torch.save({"model": model.state_dict(), "vocabulary": vocabulary}, "checkpoint.pt")
    if is_due(step, options.evaluate_every):
        evaluate(model)
    pace.step_ended()

if rank == 0:
    pace.print()
dist.destroy_process_group()
