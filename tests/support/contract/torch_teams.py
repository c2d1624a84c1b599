"""The two ways to run one PyTorch program: as a rank of Horovod, and alone on the whole batch."""

import contextlib

import horovod.torch as hvd
import torch

from tests.support.contract.case import RANKS


def copies(tensors):
    return [tensor.detach().double().numpy().copy() for tensor in tensors]


class Team:
    rank = 0
    first_weights = None

    def build(self, make_model):
        torch.manual_seed(self.rank)
        model = make_model()
        self.first_weights = copies(model.state_dict().values())
        return model


class Alone(Team):
    """The reference. It never calls Horovod."""

    shares = range(RANKS)
    """The parts of each batch that this process trains on."""
    batch_norm = torch.nn.BatchNorm2d

    def distribute(self, optimizer, model, **options):
        return optimizer

    def broadcast(self, model, optimizer):
        pass

    def synchronize(self, optimizer):
        pass

    def skip_synchronize(self, optimizer):
        return contextlib.nullcontext()


class Rank(Team):
    batch_norm = hvd.SyncBatchNorm

    def __init__(self, rank):
        self.rank = rank
        self.shares = [rank]

    def distribute(self, optimizer, model, compression="none", op="Average", named=True, **options):
        return hvd.DistributedOptimizer(
            optimizer,
            named_parameters=model.named_parameters() if named else None,
            compression=getattr(hvd.Compression, compression),
            op=getattr(hvd, op),
            **options,
        )

    def broadcast(self, model, optimizer):
        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        hvd.broadcast_optimizer_state(optimizer, root_rank=0)

    def synchronize(self, optimizer):
        optimizer.synchronize()

    def skip_synchronize(self, optimizer):
        return optimizer.skip_synchronize()
