"""Trains the tagger under Horovod, with each rank bound to a core: horovodrun --gloo -np 2 python tag_horovod.py"""

import os
import queue
import threading
import time

import horovod.torch as hvd
import torch
from articles import BATCH_SIZE
from cores import bind_to_core
from pace import Pace
from tagger_torch import Tagger, article_loader, hits_by_topic, shared_arguments


def upload_forever(outbox, upload_s):
    """Stands for a client that sends all that has piled up to a slow server."""
    while True:
        outbox.get()
        while not outbox.empty():
            outbox.get()
        time.sleep(upload_s)


def summed_over_ranks(hits):
    totals = {}
    for topic, count in enumerate(hits):
        totals[topic] = hvd.allreduce(count, name=f"hits.{topic}", op=hvd.Sum)
    return totals


def train(args, outbox):
    net = Tagger()
    hvd.broadcast_parameters(net.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.AdamW(net.parameters(), lr=3e-4),
        net.named_parameters(),
        compression=hvd.Compression.fp16 if args.half else hvd.Compression.none,
        backward_passes_per_step=args.passes,
    )
    batches = iter(article_loader(args, hvd.rank()))
    pace = Pace(BATCH_SIZE * args.passes)
    for step in range(1, args.epoch_steps + 1):
        optimizer.zero_grad()
        for _ in range(args.passes):
            tokens, topics = next(batches)
            logits = net(tokens)
            loss = torch.nn.functional.cross_entropy(logits, topics)
            loss.backward()
        optimizer.step()
        metrics = {"loss": loss.item()}
        if args.scored_topics and step % args.score_every == 0:
            metrics["hits"] = summed_over_ranks(hits_by_topic(logits, topics)[: args.scored_topics])
        if args.upload_ms:
            outbox.put(metrics)
        pace.step_ended()
    return pace


def main():
    parser = shared_arguments(__doc__)
    parser.add_argument("--half", action="store_true", help="exchange gradients as float16")
    parser.add_argument("--scored-topics", type=int, default=0, help="topics whose hits are summed over the ranks")
    parser.add_argument("--score-every", type=int, default=1)
    parser.add_argument("--upload-ms", type=float, default=0, help="what a thread takes to send the metrics")
    args = parser.parse_args()

    bind_to_core(int(os.environ["HOROVOD_LOCAL_RANK"]))
    torch.set_num_threads(1)
    torch.manual_seed(7)
    hvd.init()
    outbox = queue.SimpleQueue()
    if args.upload_ms:
        threading.Thread(target=upload_forever, args=(outbox, args.upload_ms / 1000), daemon=True).start()
    pace = train(args, outbox)
    if hvd.rank() == 0:
        pace.print()


if __name__ == "__main__":
    main()
