"""The points that run a user's own command, and the mistakes in such a matrix that show before anything runs."""

import re
from pathlib import Path

from hvbench import units
from hvbench.config.section import suggestion
from hvbench.config.sweep import Matrix, SweepConfig
from hvbench.errors import UserError
from hvbench.launch import placeholders
from hvbench.launch.commands import Start
from hvbench.rundir.sweep import COMMAND_ENGINE, Point, PointCommand
from hvbench.sweeps import command_text
from hvbench.sweeps.choices import Choice, Place
from hvbench.sweeps.placement import why_ranks_do_not_fit

_OF_THE_LAUNCHER = (*placeholders.OF_THE_JOB, *placeholders.OF_A_HOST, *placeholders.OF_A_RANK)
_BUILT_IN = (*_OF_THE_LAUNCHER, "batch", "steps", "run")
_SIZES = {"ranks", "hosts", "ranks_per_host"}
# No shell reads anything into such a value, whatever quotes stand around its placeholder.
_PLAIN_VALUE = re.compile(r"[\w@%+=:,./-]+")


class CommandPlanner:
    """Checks all of a sweep's commands when it is made."""

    def __init__(self, config: SweepConfig) -> None:
        commands_by_study: dict[str, list[str]] = {}
        for matrix in config.matrix:
            for command in matrix.command:
                command_text.require_no_secret(command, config.variables)
                _require_fitting_placeholders(command, matrix)
                if config.controller == "mpi" and _start_of(command, matrix) == "per_rank":
                    raise UserError(
                        "hvbench starts a command's ranks through Gloo, so controller cannot be mpi. Write the "
                        "launcher into the command, as in: mpirun -np {ranks} -H {hosts} python train.py"
                    )
                commands_by_study.setdefault(_study_of(matrix), []).append(command)
        self._labels_by_study = {
            study: command_text.labels_of(list(dict.fromkeys(commands)))
            for study, commands in commands_by_study.items()
        }

    def point(self, choice: Choice, place: Place) -> Point:
        matrix = choice.matrix
        text = choice.workload
        study = _study_of(matrix)
        command = PointCommand(
            text=text,
            label=self._labels_by_study[study][text],
            start=_start_of(text, matrix),
            folder=matrix.folder or str(Path.cwd()),
            scaling=choice.scaling,
            batch=choice.batch,
            steps=matrix.steps,
            duration_s=matrix.duration_s,
        )
        if choice.scaling == "strong_steps" and not matrix.steps:
            raise UserError('scaling = "strong_steps" divides the steps among the ranks, so the matrix needs steps.')
        varied = {name: _as_text(value, name) for name, value in choice.varied.items()}
        if place.slots:
            _require_size_of_point(placeholders.partly_filled(text, varied), command.start, place.slots)
        point = Point(
            id="unnamed",
            study=study,
            workload=command_text.program_name(text),
            workload_digest=digest_of_scripts(command, varied),
            command=command,
            scaling=choice.scaling,
            ranks=choice.ranks,
            **place._asdict(),
            device=choice.device or "auto",
            batch=choice.batch or 0,
            precision=None,
            engine=COMMAND_ENGINE,
            varied=varied,
            settings={},
            work=0,
            unit="examples",
            obstacle=None if place.slots else why_ranks_do_not_fit(choice.ranks, choice.ranks_per_host),
            chooses_rate=True,
        )
        return point.with_id()


def digest_of_scripts(command: PointCommand, varied: dict[str, str]) -> str:
    return command_text.scripts_digest(placeholders.partly_filled(command.text, varied), command.folder)


def _study_of(matrix: Matrix) -> str:
    return matrix.name or COMMAND_ENGINE


def _as_text(value: object, name: str) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if value is None or not _PLAIN_VALUE.fullmatch(text):
        raise UserError(
            f"vary.{name}: a value for a command may hold only letters, digits and _@%+=:,./-, so that no shell takes "
            "it for more than a word. For other differences, list several commands."
        )
    return text


def _start_of(command: str, matrix: Matrix) -> Start:
    """How many copies of the command run. Where its text leaves that open, the user must say."""
    if matrix.start:
        return matrix.start
    call = command_text.launcher_in(command)
    if call:
        return call.launcher.start
    names = placeholders.names_in(command)
    sizes = sorted(names & _SIZES)
    if sizes and names.isdisjoint(placeholders.OF_A_RANK):
        raise UserError(
            f"The command of {command_text.program_name(command)} has {{{sizes[0]}}}, so it may start its own ranks. "
            'Say which it is: start = "once" if it starts them all, start = "per_host" if it starts those of its '
            'host, or start = "per_rank" if it is one rank.'
        )
    return "per_rank"


def _require_fitting_placeholders(command: str, matrix: Matrix) -> None:
    """Refuses a placeholder without a value, and an axis whose value would never reach the program."""
    names = placeholders.names_in(command)
    whose = f"The command of {command_text.program_name(command)}"
    known = [*_BUILT_IN, *matrix.vary]
    for name in sorted(names):
        if name not in known:
            hint = suggestion(name, known) or f"To give it values, write vary.{name} = [...]."
            raise UserError(
                f"{whose} has the unknown placeholder {{{name}}}. {hint} For the text itself, write {{{{{name}}}}}."
            )
    for name in matrix.vary:
        if name in _BUILT_IN:
            raise UserError(f"vary.{name} would be overruled: hvbench fills in {{{name}}} itself. Choose another name.")
        if name not in names:
            raise UserError(f"{whose} has no {{{name}}}, so vary.{name} would change nothing. Write it in.")
    if any(matrix.batch) and "batch" not in names:
        raise UserError(f"{whose} has no {{batch}}, so batch would change nothing. Write it in.")
    if "batch" in names and not all(matrix.batch):
        raise UserError(f"{whose} has {{batch}}, so the matrix needs batch.")
    if "steps" in names and not matrix.steps:
        raise UserError(f"{whose} has {{steps}}, so the matrix needs steps.")
    of_a_rank = sorted(names.intersection(placeholders.OF_A_RANK))
    if of_a_rank and _start_of(command, matrix) != "per_rank":
        raise UserError(f"{whose} starts its own ranks, so hvbench has no value for {{{of_a_rank[0]}}}.")


def _require_size_of_point(command: str, start: Start, slots: list[int]) -> None:
    """Refuses a known launcher that would start another number of ranks. The probe checks the others as they run."""
    call = command_text.launcher_in(command)
    if call is None or call.launcher.start != start:
        return
    ranks = sum(slots)
    advice = f"Write: {call.name} {call.launcher.example}"
    if call.stated_size is None:
        is_told = call.launcher.finds_size_alone or not placeholders.names_in(command).isdisjoint(_SIZES)
        if ranks > 1 and not is_told and not re.search(rf"(?<![\w.]){ranks}(?![\w.])", command):
            raise UserError(f"Nothing tells {call.name} to start {ranks} ranks, as a point needs. {advice}")
        return
    for wanted in slots if start == "per_host" else [ranks]:
        stated = placeholders.partly_filled(call.stated_size, {"ranks": ranks, "ranks_per_host": wanted})
        if stated.isdecimal() and int(stated) != wanted:
            where = " on a host" if start == "per_host" and len(slots) > 1 else ""
            starts = units.counted(int(stated), "rank")
            raise UserError(f"{call.name} would start {starts}{where} where a point needs {wanted}. {advice}")
