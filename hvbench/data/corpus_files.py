"""Finding a translation corpus's files: two parallel files or one table for each split."""

import re
from pathlib import Path

from hvbench.config.run import DataConfig
from hvbench.data.choice import Candidate, choose_splits, data_files, single_file, without_by_products
from hvbench.data.names import is_leftover
from hvbench.data.pair_tables import has_tabs
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts


def find_corpus_files(path: Path, config: DataConfig, resumed: DataFacts | None) -> dict[str, list[Path]]:
    """The files of each split: the source's and the target's, or one table."""
    source_ending = f".{config.source_language}"
    target_ending = f".{config.target_language}"
    if source_ending == target_ending:
        raise UserError("data.source_language and data.target_language are the same. They name two files' endings.")
    if path.is_file():
        if path.name.removesuffix(".gz").endswith((source_ending, target_ending)):
            raise UserError(f"{path} is one side of a parallel corpus. Give the folder that holds both: {path.parent}")
        return single_file(path, config, resumed)
    files = data_files(path)
    candidates = without_by_products(_candidates(files, config, path), _has_pairs)
    if not candidates:
        raise UserError(
            f"{path} has no parallel text (train{source_ending} and train{target_ending}) and no tab-separated pairs "
            f"(.tsv or .txt). It holds: {', '.join(sorted(files)[:8]) or 'no files'}. For other languages or endings, "
            "use --set data.source_language=ENDING --set data.target_language=ENDING."
        )
    chosen = choose_splits(candidates, config, path, resumed)
    for sides in chosen.values():
        for file in sides:
            if len(sides) == 2 and not file.exists():
                raise UserError(
                    f"{file} is missing; a parallel corpus needs both sides. For other languages, set "
                    "data.source_language and data.target_language."
                )
    return chosen


def _candidates(files: dict[str, Path], config: DataConfig, folder: Path) -> list[Candidate]:
    languages = f"({re.escape(config.source_language)}|{re.escape(config.target_language)})"
    parallel = _parallel(files, re.compile(rf"(.+\.){languages}()"), config, folder)
    if not parallel:
        parallel = _with_language_inside(files, languages, config, folder)
    sides = {file for candidate in parallel for file in candidate.files}
    tables = [Candidate.of_file(name, file) for name, file in files.items() if _is_table(name) and file not in sides]
    if parallel:
        return parallel + [table for table in tables if _may_hold_pairs(table.files[0])]
    # Files of single sentences are not rival tables, but the sides of a corpus in other languages.
    if len(tables) > 1 and all(_is_one_side(table.files[0]) for table in tables):
        return []
    return tables


def _with_language_inside(files: dict[str, Path], languages: str, config: DataConfig, folder: Path) -> list[Candidate]:
    """Parallel files such as data_en_train.txt and data_de_train.txt."""
    form = re.compile(rf"(.*[-_. /]|){languages}([-_. ].*|)")
    sides = {name: file for name, file in files.items() if form.fullmatch(name) and not is_leftover(name)}
    candidates = _parallel(sides, form, config, folder)
    for candidate in candidates:
        if all(file.exists() and _is_one_side(file) for file in candidate.files):
            return candidates
    return []


def _parallel(files: dict[str, Path], form: re.Pattern[str], config: DataConfig, folder: Path) -> list[Candidate]:
    """A candidate for each pair of parallel files.

    `form` divides a name into what precedes the language, the language, and what follows it.
    """
    candidates = {}
    for match in map(form.fullmatch, files):
        if match is None:
            continue
        before = match[1]
        after = match[3]
        names = [before + language + after for language in (config.source_language, config.target_language)]
        sides = tuple(files.get(name, folder / name) for name in names)
        if after:
            # The source's file stands for both, since nothing shorter is a name that the user can see.
            candidates[sides] = Candidate(names[0], sides)
        else:
            candidates[sides] = Candidate(before[:-1] or names[0], sides)
    return list(candidates.values())


def _has_pairs(candidate: Candidate) -> bool:
    if len(candidate.files) == 2:
        return all(file.exists() for file in candidate.files)
    return has_tabs(candidate.files[0])


def _is_table(name: str) -> bool:
    name = name.lower()
    return name.endswith((".tsv", ".txt")) and not name.startswith(("_", "readme", "license", "licence"))


def _may_hold_pairs(file: Path) -> bool:
    """Whether a file beside parallel ones is a table. Mostly it is a vocabulary or a note, perhaps not even UTF-8."""
    try:
        return not _is_one_side(file)
    except UserError:
        return False


def _is_one_side(file: Path) -> bool:
    return not file.name.removesuffix(".gz").endswith(".tsv") and not has_tabs(file)
