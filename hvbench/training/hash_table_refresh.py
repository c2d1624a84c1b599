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
    """Refills the tables every `rehash` examples, and with new hash functions every `rebuild` examples."""

    def __init__(self, network: Network, config: RunConfig, training_examples: int, ranks: int) -> None:
        self._network = network
        self._seed = config.seed
        global_batch = config.batch.global_amount(ranks)
        self._rehash_steps, self._rebuild_steps = network.config.periods(training_examples, global_batch)
        epoch = network.config.sparse_inference_epoch
        self._sparse_from_position = np.inf if epoch is None else (epoch + 1) * training_examples

    def begin(self, counters: Counters, has_tables: bool) -> None:
        """Call it once the weights are there. It fills the tables, unless a checkpoint brought them too."""
        random = self._move_to(counters.step, counters.data_position)
        if not has_tables:
            for layer in self._network.layers.values():
                layer.draw_tables(random, with_new_hashes=True)

    def after_update(self, updates: int, data_position: int, missed_labels: list[np.ndarray]) -> None:
        """Once sparse inference has begun, the last layer's tables are no longer refilled. They gain missed labels."""
        network = self._network
        was_frozen = network.infers_sparsely
        random = self._move_to(updates, data_position)
        rehash = (updates + 1) % self._rehash_steps == 0
        rebuild = (updates + 1) % self._rebuild_steps == 0
        for layer in network.layers.values():
            if layer is network.last and layer.tables and was_frozen:
                buckets, labels = missed_labels
                layer.tables.insert(buckets, labels, random)
            elif rehash or rebuild:
                layer.draw_tables(random, with_new_hashes=rebuild)

    def _move_to(self, updates: int, data_position: int) -> np.random.RandomState:
        """Tells the network how far training is, and gives the random numbers for that step."""
        random = np.random.RandomState([self._seed, updates])
        self._network.step_key.assign(random.randint(1 << 62, dtype=np.int64))
        self._network.infers_sparsely = data_position >= self._sparse_from_position
        return random
