"""Opening a run's data on every rank: one vocabulary for the job, and token ids prepared once per host."""

from pathlib import Path

from hvbench.config.models import TransformerConfig
from hvbench.config.networks import AnyNetworkConfig
from hvbench.config.run import RunConfig
from hvbench.data import prepare
from hvbench.data.corpus import Corpus
from hvbench.data.features import open_features, prepare_features
from hvbench.data.images import open_images
from hvbench.data.splits import Dataset
from hvbench.data.token_pairs import synthetic_pairs
from hvbench.data.vocabulary import Vocabulary, read_vocabulary
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts
from hvbench.training.horovod_ranks import HorovodRanks


def open_dataset(
    group: HorovodRanks, config: RunConfig, stored_vocabulary: Path | None, resumed: DataFacts | None = None
) -> tuple[Dataset, Vocabulary | None]:
    """Opens the data on all ranks, and refuses copies that differ between hosts. Only text has a vocabulary.

    `stored_vocabulary`, a file on rank 0's host, is used instead of training one. `resumed` is the data of the run
    that is being resumed, which keeps to its files.
    """
    model = config.model
    vocabulary = None
    if isinstance(model, AnyNetworkConfig):
        prepared = group.from_leader(lambda: prepare_features(model, config.data, resumed))
        dataset = group.run_on_all_ranks(lambda: open_features(model, config.data, prepared))
    elif not isinstance(model, TransformerConfig):
        dataset = group.run_on_all_ranks(lambda: open_images(model, config.data, resumed))
    elif config.data.path is None:
        dataset = synthetic_pairs(config, model.vocabulary_size)
    else:
        dataset, vocabulary = _open_text(group, config, model.vocabulary_size, stored_vocabulary, resumed)
    content = (dataset.facts.fingerprint, {name: len(split) for name, split in dataset.splits.items()})
    difference = group.first_difference(content)
    if difference:
        there, _, _ = difference
        here = group.host_names[0]
        raise UserError(f"The data at {config.data.path} differs between {here} and {there}. Copy it again.")
    return dataset, vocabulary


def _open_text(
    group: HorovodRanks, config: RunConfig, size: int, stored: Path | None, resumed: DataFacts | None
) -> tuple[Dataset, Vocabulary]:
    corpus = group.run_on_all_ranks(lambda: Corpus(config.data, resumed))
    model = group.from_chief(
        lambda: read_vocabulary(stored).model if stored else prepare.ensure_vocabulary(corpus, size)
    )
    vocabulary = Vocabulary(model)
    folder = group.from_leader(lambda: prepare.ensure_tokens(corpus, vocabulary))
    return group.run_on_all_ranks(lambda: prepare.open_tokens(folder, corpus, config)), vocabulary
