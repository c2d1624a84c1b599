"""A finished run's config and vocabulary, for scoring and translating with it. Needs no TensorFlow."""

from pathlib import Path

from hvbench.config.load import Settings, nest, without_machine
from hvbench.config.run import RunConfig
from hvbench.config.stored import config_to_score, read_stored
from hvbench.data import prepare
from hvbench.data.corpus import Corpus
from hvbench.data.vocabulary import Vocabulary, read_vocabulary
from hvbench.errors import UserError
from hvbench.files import sha256_of
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import DataFacts, Launch, last_training
from hvbench.training.saving.same_data import has_same_training_files

_ADJUSTABLE = ("eval", "precision", "kernels", "device", "threads")


def stored_config(run: RunDirectory, overrides: Settings, reads_data: bool = True) -> RunConfig:
    """The config of the run's last training, with the overrides that cannot change what the model is."""
    nest(overrides)  # Refuses an unknown key, with the nearest known one.
    adjustable = ("data", *_ADJUSTABLE) if reads_data else _ADJUSTABLE
    for key in overrides:
        if key.partition(".")[0] not in adjustable:
            raise UserError(f"{key} was fixed by training. Here --set changes only {', '.join(adjustable)}.")
    launch = last_training(run)
    if "data.path" in overrides:
        overrides = _within_the_data_folder(launch) | overrides
    config = config_to_score(without_machine(launch.config), overrides)
    if launch.synthetic_data and config.data.path:
        raise UserError(f"{run.path} was trained on synthetic data, so it has learnt nothing. Train it with --data.")
    if config.is_text:
        _require_same_direction(run, launch, config)
    return config


def _within_the_data_folder(launch: Launch) -> Settings:
    """Settings that keep all files inside `data.path`, so that other data never falls back to the run's own."""
    settings: Settings = {"data.other_folders": []}
    test_file = Path(launch.config.get("data.test_file") or "").expanduser()
    if test_file.is_absolute():
        settings["data.test_file"] = test_file.name
    return settings


def _require_same_direction(run: RunDirectory, launch: Launch, config: RunConfig) -> None:
    """Refuses the run's own languages on the wrong side. Other names, such as .src and .tgt, may mean the same."""
    source = launch.config.get("data.source_language")
    target = launch.config.get("data.target_language")
    if source != target and (config.data.source_language == target or config.data.target_language == source):
        raise UserError(
            f"{run.path} translates from {source} to {target}, and cannot be scored from "
            f"{config.data.source_language} to {config.data.target_language}."
        )


def require_recorded_vocabulary(run: RunDirectory, trained: DataFacts) -> Vocabulary:
    """The run's vocabulary file, if it fits what the launch recorded of it."""
    vocabulary = read_vocabulary(run.vocabulary)
    if trained.vocabulary_size != len(vocabulary) or trained.vocabulary_sha256 not in (None, sha256_of(run.vocabulary)):
        raise UserError(
            f"{run.vocabulary} is not the vocabulary that the run was trained with, so the checkpoints would read "
            "every word as another. Restore the run's own from a copy."
        )
    return vocabulary


def stored_vocabulary(run: RunDirectory) -> Vocabulary:
    """The vocabulary that the run was trained with. Any other gives the same numbers to other words."""
    launch = last_training(run)
    assert launch.data
    assert launch.data.path
    vocabulary = require_recorded_vocabulary(run, launch.data)
    config = read_stored(launch.config).config
    if launch.data.vocabulary_sha256 or config is None or not Path(launch.data.path).exists():
        return vocabulary
    # Release 0.1.0 recorded only what the vocabulary made of the training text.
    try:
        corpus = Corpus(config.data, launch.data)
        encoded = prepare.open_tokens(prepare.ensure_tokens(corpus, vocabulary), corpus, config)
    except (UserError, OSError):
        return vocabulary
    require_same_tokens(run, launch.data, encoded.facts)
    return vocabulary


def require_same_tokens(run: RunDirectory, trained: DataFacts, now: DataFacts) -> None:
    """Checks a run that has no checksum of its vocabulary: the same training text must give the same tokens."""
    if trained.kind != "text" or trained.vocabulary_sha256 or not has_same_training_files(trained, now):
        return
    old = trained.splits["train"]
    new = now.splits["train"]
    is_same_text = old.examples == new.examples and old.bytes == new.bytes
    if is_same_text and trained.fingerprint != now.fingerprint:
        raise UserError(
            f"The training text at {now.path} has its old size, but gives other tokens than in training. Either it "
            f"was edited, or {run.vocabulary} is not the vocabulary that the run was trained with. Restore that."
        )
