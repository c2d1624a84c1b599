"""What is tuned: an update rule or a submission, with its search space."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

from scipy.stats import qmc

from hvbench.config import search_space, submission
from hvbench.config.load import HYPERPARAMETERS, Settings, documented_keys, shipped_folder
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.search_space import Choice, Hyperparameters, SearchSpace, read_search_space
from hvbench.errors import UserError
from hvbench.rundir.sweep import SweepDirectory, digest
from hvbench.tuning.rule_settings import STEP_HINTS_AT_MOST, rule_settings, unused_names

_FIXED_BETA1_FILE = "tuning_search_space_no_beta1.json"
_WORKLOAD_SECTIONS = ("model.", "target.", "data.")
_SECTIONS_THAT_A_SUBMISSION_DECIDES = ("batch.", "schedule.")
# Just under a half, so that of two choices the first is the middle.
_MIDDLE_SHARE = math.nextafter(0.5, 0)


@dataclass(frozen=True)
class Algorithm:
    """An update rule, which has a `rule`, or a submission, which has a `file`."""

    name: str
    space: SearchSpace | None
    """Ranges by name, or a list of whole points. A submission that tunes itself has none."""
    rule: str | None = None
    file: Path | None = None
    unused: tuple[str, ...] = ()
    """The names that were left out of the search space, because they mean nothing to the rule."""

    def points(self, studies: int, trials: int, seed: int) -> list[list[Hyperparameters]]:
        """The points that each study tries.

        A study takes a stretch of one scrambled Halton sequence, and so covers the space evenly by itself.
        """
        if self.space is None:
            return [[{}] for _ in range(studies)]
        if isinstance(self.space, list):
            return [self.space[:trials] for _ in range(studies)]

        varied_names = []
        for name, dimension in self.space.items():
            is_constant = isinstance(dimension, Choice) and len(dimension.values) <= 1
            if not is_constant:
                varied_names.append(name)
        sequence = qmc.Halton(max(1, len(varied_names)), seed=seed)
        points = []
        for draw in sequence.random(studies * trials).tolist():
            share_by_name = dict(zip(varied_names, draw, strict=False))
            points.append({name: dimension.at(share_by_name.get(name, 0.0)) for name, dimension in self.space.items()})
        return [points[start : start + trials] for start in range(0, len(points), trials)]

    def settings(self, point: Hyperparameters, step_hint: int, workload: str, given: Settings) -> Settings:
        """What a trial at this point sets in the workload, beside the settings that the user has `given`."""
        self._require_tunable(point)
        if self.rule:
            return rule_settings(self.rule, point, step_hint, workload, given)
        settings: Settings = {
            "optimizer.name": "submission",
            "optimizer.file": str(self.file),
            "optimizer.step_hint": step_hint,
            "steps": STEP_HINTS_AT_MOST * step_hint,
        }
        for name, value in point.items():
            key = name if "." in name else HYPERPARAMETERS + name
            settings[key] = value
        return settings

    def _require_tunable(self, point: Hyperparameters) -> None:
        fixed_sections: tuple[str, ...] = _WORKLOAD_SECTIONS
        if not self.rule:
            fixed_sections += _SECTIONS_THAT_A_SUBMISSION_DECIDES
        for name in point:
            if name.startswith(fixed_sections) and not name.endswith(FREE_MODEL_KEYS):
                raise UserError(
                    f"{self.name} cannot tune {name}: it belongs to the workload, or to the submission's code."
                )

    def check_hyperparameters(self, overrides: Settings) -> list[str]:
        """Refuses a submission that every trial would fail. Returns warnings about names that nothing reads."""
        if not self.file:
            return [f"{self.rule} has no {name}, so the search space's {name} is unused." for name in self.unused]
        source = submission.checked_source(self.file)
        given_names = list(search_space.names_in(self.space or {}))
        given_names += [key.removeprefix(HYPERPARAMETERS) for key in overrides if key.startswith(HYPERPARAMETERS)]
        if self.space:
            lacking = submission.lacking(source, given_names)
            if lacking:
                raise UserError(f"{self.file} reads hyperparameters.{lacking[0]}, and the search space lacks it.")
        return submission.unread(self.file, source, given_names)

    @property
    def code_digest(self) -> str | None:
        """A digest of a submission's source. A rule has none."""
        return digest(submission.checked_source(self.file)) if self.file else None


def tunable_rules() -> list[str]:
    """The rules that come with a search space. `all` stands for these."""
    return sorted(path.parent.name for path in shipped_folder("search-spaces").glob(f"*/{search_space.FILE_NAME}"))


def algorithms_named(
    words: list[str], space_file: Path | None, fixed_beta1: bool, self_tuning: bool
) -> list[Algorithm]:
    """The algorithms that the command's arguments name, each once."""
    names = []
    for word in words:
        names += tunable_rules() if word == "all" else [word]
    return [algorithm_of(name, space_file, fixed_beta1, self_tuning) for name in dict.fromkeys(names)]


def algorithm_of(given: str, space_file: Path | None, fixed_beta1: bool, self_tuning: bool) -> Algorithm:
    """The algorithm that a rule's name, a shipped submission's name or a submission's path stands for."""
    optimizer_names = [owner for key, owner, _ in documented_keys() if key == "optimizer.name"]
    if given in optimizer_names and given != "submission":
        return _rule_algorithm(given, space_file, fixed_beta1, self_tuning)
    if given in submission.shipped_submissions() or Path(given).expanduser().exists():
        return _submission_algorithm(submission.submission_file(given), space_file, fixed_beta1, self_tuning)
    known = ", ".join([*tunable_rules(), *submission.shipped_submissions()])
    raise UserError(f"{given} is neither a file nor one of: all, {known}.")


def _rule_algorithm(rule: str, space_file: Path | None, fixed_beta1: bool, self_tuning: bool) -> Algorithm:
    submission.require_unambiguous(rule)
    if space_file is None:
        space_file = shipped_folder("search-spaces") / rule / _space_file_name(fixed_beta1)
        if not space_file.exists():
            raise UserError(f"{rule} has no search space of its own. Give one with --search-space.")
    space = read_search_space(space_file)
    unused = unused_names(rule, space)
    space = search_space.without(space, unused)
    if self_tuning:
        space = [_middle(space)]
    return Algorithm(_name_on_leaderboard(rule, fixed_beta1), space, rule=rule, unused=unused)


def _submission_algorithm(file: Path, space_file: Path | None, fixed_beta1: bool, self_tuning: bool) -> Algorithm:
    name = file.parent.name if file.name == submission.FILE_NAME else file.stem
    if self_tuning:
        return Algorithm(name, None, file=file)
    space_file = space_file or file.with_name(_space_file_name(fixed_beta1))
    if not space_file.exists():
        raise UserError(f"{space_file} is missing. Give --search-space, or --ruleset self.")
    return Algorithm(_name_on_leaderboard(name, fixed_beta1), read_search_space(space_file), file=file)


def _space_file_name(fixed_beta1: bool) -> str:
    return _FIXED_BETA1_FILE if fixed_beta1 else search_space.FILE_NAME


def _name_on_leaderboard(name: str, fixed_beta1: bool) -> str:
    return f"{name}_fixed_beta1" if fixed_beta1 else name


def _middle(space: SearchSpace) -> Hyperparameters:
    """The point in the middle of every range, or the first of a list of points."""
    if isinstance(space, list):
        return space[0]
    return {name: dimension.at(_MIDDLE_SHARE) for name, dimension in space.items()}


def drawn_as_before(algorithm: Algorithm, run_dir: Path | None) -> Algorithm:
    """The algorithm with its names in the order of the tuning in `run_dir`, so that a resume draws the same points."""
    if not (run_dir and algorithm.space and SweepDirectory(run_dir).is_tuning):
        return algorithm
    for point in SweepDirectory(run_dir).read().points:
        trial = point.trial
        if trial and trial.algorithm == algorithm.name:
            space = search_space.in_order(algorithm.space, list(trial.hyperparameters))
            return dataclasses.replace(algorithm, space=space)
    return algorithm
