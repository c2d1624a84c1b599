"""The stream of batches, one ahead of training."""

from concurrent.futures import ThreadPoolExecutor
from typing import Self

from hvbench.config.run import RunConfig
from hvbench.data.batching import BatchStream, StepInput
from hvbench.data.splits import Split
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.state import Counters


def training_stream(config: RunConfig, group: HorovodRanks, train: Split) -> BatchStream:
    on_cpu = group.device.kind == "cpu"
    return BatchStream(train, config.batch, config.seed, group.rank, group.size, on_cpu, config.data.shuffle)


class Feed:
    """Prepares the next step's input in a thread, and counts the examples that are taken."""

    def __init__(self, stream: BatchStream, counters: Counters) -> None:
        self._stream = stream
        self._counters = counters
        self._loader = ThreadPoolExecutor(1)
        self._upcoming = self._loader.submit(stream.at, counters.data_position)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._loader.shutdown()

    def take(self) -> StepInput:
        inputs = self._upcoming.result()
        self._counters.data_position += inputs.global_examples
        self._upcoming = self._loader.submit(self._stream.at, self._counters.data_position)
        return inputs
