"""A preset's step in this process, on synthetic data. It needs the fixture `horovod_alone`."""

import time

import numpy as np

from hvbench.data.batching import BatchStream
from hvbench.data.digits import synthetic_digits
from hvbench.data.pass_shape import PassShape
from hvbench.data.token_pairs import synthetic_pairs
from hvbench.probe.step_timer import StepTimer
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.exchange.factors import FactorChoice
from hvbench.training.padding import FixedPadding, Padding
from hvbench.training.state import TrainingState
from hvbench.training.step import StepFunctions
from tests.support.kernels import KERNELS

SMALL_SHAPE = PassShape(sentences=8, length=56, source_rows=128, target_rows=136)


class Stepper:
    def __init__(self, config, kernels, precision="float32", rank=0, shape=None):
        """With a `shape`, any kernels get their sentences padded as XLA does."""
        if config.is_text:
            dataset = synthetic_pairs(config, config.model.vocabulary_size)
        else:
            dataset = synthetic_digits(config.model.side, config.model.pixel_shape)
        self.inputs = BatchStream(dataset.splits["train"], config.batch, 1, 0, 1).at(0)
        self.state = TrainingState(config, precision, KERNELS[kernels]())
        self.padding = Padding(self.state.workload)
        if kernels == "xla" and config.is_text:
            shape = shape or SMALL_SHAPE
        if kernels == "xla" or shape:
            self.padding = FixedPadding(self.state.workload, self.inputs.passes[0], shape)
        timer = StepTimer(now_s=time.monotonic, write_row=print, sample_hosts=print, rank=0, ranks=1)
        self.functions = StepFunctions(config, self.state, rank, FactorChoice(), self.padding, timer)

    @property
    def pass_graph(self):
        return self.functions._compute_for(self.padding.usual_spec)

    @property
    def update_graphs(self):
        """All that a step runs after the exchange."""
        functions = self.functions
        of_update = functions._graphs
        graphs = [of_update.ascend, of_update.update, of_update.unscaled, functions.statistics._update]
        return [graph for graph in graphs if graph is not None]

    def weights(self):
        return np.concatenate([weight.numpy().ravel() for weight in self.state.workload.weights.values()])

    def compute(self):
        loss = self.functions.compute(self.inputs)
        return loss, self.functions.sum_over_ranks(Signals(loss)).buckets

    def step(self, factor=1.0):
        """The gradient's norm, and how the weights moved."""
        before = self.weights()
        _, sums = self.compute()
        norm = self.functions.update([vector * factor for vector in sums], 1.0)
        return norm, self.weights() - before
