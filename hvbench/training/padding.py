"""How a batch becomes the inputs of training passes, and which shapes their graphs are traced for."""

from dataclasses import dataclass

import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.pass_shape import PassShape, shape_for_all, shape_for_one_rank
from hvbench.data.splits import Batch, Split
from hvbench.data.token_pairs import TokenPairs
from hvbench.training.feed import training_stream
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.workloads.base import Inputs, Workload


@dataclass(frozen=True)
class Pass:
    inputs: Inputs
    spec: Inputs
    """What the graph that takes `inputs` is traced for."""
    examples: int


class Padding:
    """The padding for kernels that take any shape: each batch is one pass, and one graph serves all."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.usual_spec = workload.input_spec

    def passes(self, batch: Batch) -> list[Pass]:
        inputs = self._workload.inputs(batch, self._workload.kernels.padded_size)
        return [Pass(inputs, self.usual_spec, _examples_in(batch))]


class FixedPadding(Padding):
    """The padding for XLA, which compiles for each shape, and fuses best where the graph knows all sizes.

    Sentences are padded to `shape`, and a batch that exceeds it takes several passes. Images have no `shape`,
    because their batches are all alike.
    """

    def __init__(self, workload: Workload, usual_batch: Batch, shape: PassShape | None) -> None:
        super().__init__(workload)
        self._shape = shape
        self.usual_spec = self.passes(usual_batch)[0].spec

    def passes(self, batch: Batch) -> list[Pass]:
        if self._shape is None:
            return [self._exact_pass(self._workload.inputs(batch), batch)]
        shape = self._shape.long_enough_for(batch)
        passes = []
        for part in shape.parts_that_fit(batch):
            passes.append(self._exact_pass(self._workload.inputs(part, shape.padded_size), part))
        return passes

    def _exact_pass(self, inputs: Inputs, batch: Batch) -> Pass:
        spec = tf.nest.map_structure(
            lambda values, any_size: tf.TensorSpec(values.shape, any_size.dtype), inputs, self._workload.input_spec
        )
        return Pass(inputs, spec, _examples_in(batch))


def padding_for(config: RunConfig, group: HorovodRanks, workload: Workload, train: Split) -> Padding:
    """The padding that the workload's kernels need. Collective: under XLA all ranks get the same shape."""
    if not workload.kernels.compiles_each_shape:
        return Padding(workload)
    stream = training_stream(config, group, train)
    shape = None
    if isinstance(train, TokenPairs):
        shape_here = group.run_on_all_ranks(lambda: shape_for_one_rank(stream, train))
        shape = shape_for_all(group.all_gather(shape_here))
    return FixedPadding(workload, stream.at(0).passes[0], shape)


def _examples_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))
