"""A tagger of topics in PyTorch, with its loader and the options that its programs share."""

import argparse

import torch
from articles import TOKENS, TOPICS, Articles, rank_lengths
from torch import nn

CHANNELS = 160


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, CHANNELS)
        self.convolutions = nn.ModuleList(nn.Conv1d(CHANNELS, CHANNELS, 3, padding=1) for _ in range(4))
        self.topics = nn.Linear(CHANNELS, TOPICS)

    def forward(self, tokens):
        state = self.embedding(tokens).transpose(1, 2)
        for convolution in self.convolutions:
            state = state + convolution(state).relu()
        return self.topics(state.mean(dim=2))


def shared_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--epoch-steps", type=int, default=60)
    parser.add_argument("--passes", type=int, default=1, help="backward passes in a step")
    parser.add_argument("--sharding", choices=["dealt", "short-first", "long-first"], default="dealt")
    parser.add_argument("--loaders", type=int, default=0, help="worker processes")
    parser.add_argument("--keep-loaders", action="store_true", help="keep the workers between epochs")
    parser.add_argument("--ahead", type=int, help="batches that a worker prepares in advance")
    parser.add_argument("--open-early", action="store_true", help="parse the lexicon before the workers start")
    return parser


def article_loader(args, rank):
    articles = Articles(rank_lengths(args.sharding, rank, args.epoch_steps * args.passes), rank)
    if args.open_early:
        articles.open_lexicon()
    return torch.utils.data.DataLoader(
        articles,
        batch_size=None,
        num_workers=args.loaders,
        persistent_workers=args.keep_loaders,
        prefetch_factor=args.ahead,
    )


def hits_by_topic(logits, topics):
    right = topics[logits.argmax(dim=1) == topics]
    return torch.bincount(right, minlength=TOPICS).float()
