"""Trains the tagger with DistributedDataParallel: torchrun --nproc-per-node 2 tag_ddp.py"""

import os

import numpy as np
import torch
from articles import BATCH_SIZE
from cores import bind_to_core
from journal import Journal
from pace import Pace
from tagger_torch import Tagger, article_loader, hits_by_topic, shared_arguments
from torch import distributed
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks


class Session:
    def __init__(self, args):
        self.args = args
        self.rank = distributed.get_rank()
        self.net = torch.nn.parallel.DistributedDataParallel(Tagger())
        if args.half:
            self.net.register_comm_hook(None, default_hooks.fp16_compress_hook)
        self.optimizer = torch.optim.AdamW(self.net.parameters(), lr=3e-4)
        self.journal = Journal(args.journal_every)
        self.pace = Pace(BATCH_SIZE * args.passes)
        self.step = 0

    def backward(self, tokens, topics):
        logits = self.net(tokens)
        torch.nn.functional.cross_entropy(logits, topics).backward()
        return logits.detach()

    def run_epoch(self, loader):
        for batch, (tokens, topics) in enumerate(loader, 1):
            if batch % self.args.passes:
                with self.net.no_sync():
                    self.backward(tokens, topics)
                continue
            logits = self.backward(tokens, topics)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.step += 1
            self.after_step(logits, topics)
            self.pace.step_ended()

    def after_step(self, logits, topics):
        if self.args.scored_topics and self.step % self.args.score_every == 0:
            self.score_topics(logits, topics)
        if self.rank != 0:
            return
        if self.args.journal_every:
            rows = [{"step": self.step, "best": best} for best in logits.topk(16).values.tolist()]
            self.journal.note(self.step, rows)
        if self.args.export_every and self.step % self.args.export_every == 0:
            self.export_weights()

    def score_topics(self, logits, topics):
        self.hits = hits_by_topic(logits, topics)[: self.args.scored_topics]
        for topic_hits in self.hits.split(1):
            distributed.all_reduce(topic_hits)

    def export_weights(self):
        arrays = {name: tensor.numpy() for name, tensor in self.net.module.state_dict().items()}
        np.savez_compressed("checkpoint.npz", **arrays)


def main():
    parser = shared_arguments(__doc__)
    parser.add_argument("--bind", action="store_true", help="bind each rank to a core")
    parser.add_argument("--half", action="store_true", help="exchange gradients as float16")
    parser.add_argument("--scored-topics", type=int, default=0, help="topics whose hits are summed over the ranks")
    parser.add_argument("--score-every", type=int, default=1)
    parser.add_argument("--journal-every", type=int, default=0)
    parser.add_argument("--export-every", type=int, default=0)
    args = parser.parse_args()

    if args.bind:
        bind_to_core(int(os.environ["LOCAL_RANK"]))
    torch.set_num_threads(1)
    torch.manual_seed(7)
    distributed.init_process_group("gloo")
    session = Session(args)
    loader = article_loader(args, session.rank)
    for _ in range(args.epochs):
        session.run_epoch(loader)
    if session.rank == 0:
        session.pace.print()
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
