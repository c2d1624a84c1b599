"""When a network's hash tables are refilled. All ranks do the same to their own, so nothing is sent."""

import numpy as np

from hvbench.config.run import RunConfig
from hvbench.training.state import Counters
from hvbench.workloads.networks.network import Network


class TableUpkeep:
    def __init__(self, network: Network, config: RunConfig, training_examples: int, ranks: int) -> None:
        self._network, self._seed = network, config.seed
        self._rehash_steps, self._rebuild_steps = network.config.periods(
            training_examples, config.batch.global_amount(ranks)
        )
        epoch = network.config.sparse_inference_epoch
        self._sparse_from_position = np.inf if epoch is None else (epoch + 1) * training_examples

    def begin(self, counters: Counters, has_tables: bool) -> None:
        """Once the weights are there. `has_tables` if a checkpoint brought those too."""
        random = self._move_to(counters.step, counters.data_position)
        for layer in () if has_tables else self._network.layers.values():
            layer.draw_tables(random, with_new_hashes=True)

    def after_update(self, updates: int, data_position: int, missed_labels: list[np.ndarray]) -> None:
        network, was_frozen = self._network, bool(self._network.infers_sparsely)
        random = self._move_to(updates, data_position)
        rehash, rebuild = (updates % period == period - 1 for period in (self._rehash_steps, self._rebuild_steps))
        for layer in network.layers.values():
            if layer is network.last and layer.tables and was_frozen:
                layer.tables.insert(missed_labels[0], missed_labels[1], random)
            elif rehash or rebuild:
                layer.draw_tables(random, with_new_hashes=rebuild)

    def _move_to(self, updates: int, data_position: int) -> np.random.RandomState:
        random = np.random.RandomState([self._seed, updates])
        self._network.step_key.assign(random.randint(1 << 62, dtype=np.int64))
        self._network.infers_sparsely.assign(data_position >= self._sparse_from_position)
        return random
