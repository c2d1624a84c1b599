"""When a network's hash tables are refilled. All ranks do the same to their own, so nothing is sent."""

import numpy as np

from hvbench.config.run import RunConfig
from hvbench.data.splits import Split
from hvbench.errors import UserError
from hvbench.training.state import Counters
from hvbench.workloads.networks.network import Network

_EXAMPLES_TO_SAMPLE = 1000


def require_room_beside_labels(network: Network, training: Split) -> None:
    """Refuses a sparse last layer whose active neurons are, for most examples, all labels.

    Such an example has no wrong class to be told apart from, so it teaches nothing, however low its loss is.
    """
    sampling = network.last.sampling
    if sampling is None or network.config.loss != "cross_entropy":
        return
    sample = np.linspace(0, len(training) - 1, min(len(training), _EXAMPLES_TO_SAMPLE)).astype(np.int64)
    label_counts = training.batch(sample)["labels_lengths"]
    if np.mean(label_counts >= sampling.active) > 0.5:
        usual_count = int(np.median(label_counts))
        enough = min(1.0, 4 * usual_count / network.last.config.dim)
        raise UserError(
            f"The last layer has {sampling.active:,} active neurons, and a typical example has {usual_count:,} labels, "
            f"which fill them all. It could not learn which classes are wrong. Raise its sparsity to {enough:.2g}."
        )


class HashTableRefresh:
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
        network = self._network
        was_frozen = network.infers_sparsely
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
        self._network.infers_sparsely = data_position >= self._sparse_from_position
        return random
