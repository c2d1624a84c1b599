"""`hvbench data`: downloading, preparing and measuring data sets."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench import units
from hvbench.cli.common import Assignments, Json, print_json, progress_aside, settings_from
from hvbench.data.catalog import CATALOG
from hvbench.errors import UserError
from hvbench.terminal import print_table, say, shell_words

if TYPE_CHECKING:
    from hvbench.data.stats import DataStats, SplitStats, WordCounts

app = typer.Typer(help="Download, prepare and measure data sets.", no_args_is_help=True)

DataPath = Annotated[
    Path, typer.Argument(metavar="PATH", help="A data set's folder, or a file of tab-separated pairs.")
]
_EXAMPLES_TITLES = {"text": "Pairs", "images": "Images", "features": "Examples"}


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help=", ".join(CATALOG))],
    to: Annotated[Path | None, typer.Option(help="The folder to fill. Default: one in hvbench's cache.")] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="A folder on a server with the same files.")] = None,
    as_json: Json = False,
) -> None:
    """Download a data set and check it. Run it again to continue after an interruption."""
    from hvbench.data.fetch import fetch as fetch_files
    from hvbench.files import cache_dir

    if name not in CATALOG:
        raise UserError(f"There is no data set named {name}. Choose from: {', '.join(CATALOG)}.")
    folder = (to or cache_dir() / "datasets" / name).resolve()
    with progress_aside(as_json):
        files = fetch_files(CATALOG[name], folder, mirror)
    if as_json:
        sizes = [{"path": str(file), "bytes": file.stat().st_size} for file in files]
        print_json({"path": str(folder), "files": sizes})
    else:
        say(f"{name} is ready. Train on it with: {shell_words('--data', folder)}")


@app.command()
def prepare(
    path: DataPath,
    preset: Annotated[str, typer.Option(help="The preset or config to prepare for.")] = "transformer-base",
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Cache a vocabulary and token ids, or features, on this host. `train` does this itself when needed."""
    from hvbench.config.load import load_config
    from hvbench.config.models import TransformerConfig
    from hvbench.config.networks import AnyNetworkConfig
    from hvbench.data import prepare as cache
    from hvbench.data.corpus import Corpus
    from hvbench.data.digits import idx_files
    from hvbench.data.splits import require_path
    from hvbench.data.vocabulary import Vocabulary

    config = load_config(preset, settings_from(assignments, path))
    if isinstance(config.model, AnyNetworkConfig):  # Measuring them fills the cache.
        stats(path, preset, assignments, as_json)
        return
    if not isinstance(config.model, TransformerConfig) or idx_files(require_path(config.data)):
        raise UserError("Only text and features are prepared. Images are read as they are: give them to --data.")
    with progress_aside(as_json):
        corpus = Corpus(config.data)
        vocabulary = Vocabulary(cache.ensure_vocabulary(corpus, config.model.vocabulary_size))
        folder = cache.ensure_tokens(corpus, vocabulary)
        facts = cache.open_tokens(folder, corpus, config).facts
    if as_json:
        print_json(facts.model_dump() | {"cache": str(folder)})
    else:
        sizes = ", ".join(f"{split.examples:,} {name}" for name, split in facts.splits.items())
        say(f"Prepared {sizes} pairs with {len(vocabulary):,} pieces in {folder}")


@app.command()
def stats(
    path: DataPath,
    preset: Annotated[str | None, typer.Option(help="For svm, csv or click logs: the network that reads them.")] = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Sizes, lines and lengths of each split."""
    from hvbench.config.load import data_config, load_config
    from hvbench.data.stats import data_stats

    with progress_aside(as_json):
        settings = settings_from(assignments, path)
        if preset:
            config = load_config(preset, settings)
            result = data_stats(config.data, config.model)
        else:
            result = data_stats(data_config(settings))
    if as_json:
        print_json(result.as_json())
    else:
        _print_stats(result)


def _print_stats(result: "DataStats") -> None:
    header = ["Split", _EXAMPLES_TITLES[result.kind], "Size"]
    legend = "Sizes are uncompressed."
    if result.kind == "text":
        header += ["Source words", "Target words"]
        legend += " Words are mean / 95th percentile / longest."
    print_table([*header, "Files"], [_row(name, split, result.path) for name, split in result.splits.items()])
    say(f"\n{legend}")
    text = result.splits["train"].text
    if text and text.first_pair:
        say(f"The first training pair: {text.first_pair.source[:80]} -> {text.first_pair.target[:80]}")
    for name, split in result.splits.items():
        if split.facts.skipped:
            say(f"{name}: {units.counted(split.facts.skipped, 'pair')} left out because one side is empty.")
    if result.unused_files:
        say(f"In no split: {textwrap.shorten(', '.join(result.unused_files), 300, placeholder=' ...')}")


def _row(name: str, split: "SplitStats", folder: Path) -> list[str]:
    cells = [name, f"{split.facts.examples:,}", units.size(split.facts.bytes)]
    if split.text:
        cells += [_lengths(split.text.source_words), _lengths(split.text.target_words)]
    files = [f"{_short_name(Path(file.path), folder)} ({units.size(file.bytes)})" for file in split.facts.files]
    cells.append(", ".join(files) or "held out of train")
    return cells


def _lengths(words: "WordCounts | None") -> str:
    if words is None:
        return units.NOT_MEASURED
    return f"{words.mean:.1f} / {words.p95} / {words.max}"


def _short_name(file: Path, folder: Path) -> str:
    return str(file.relative_to(folder)) if folder in file.parents else file.name
