"""Finding a submission's files, and checking them without running them."""

import ast
import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hvbench.config import search_space
from hvbench.config.load import read_text, shipped_folder
from hvbench.errors import UserError

FILE_NAME = "submission.py"
EXTERNAL_FOLDER = "external_tuning"
SELF_FOLDER = "self_tuning"
_MODEL = "workload current_param_container current_params_types model_state hyperparameters"
_PROGRESS = "loss_type optimizer_state eval_results global_step rng"
PARAMETERS = {
    "get_batch_size": "workload_name",
    "get_eval_batch_size": "workload_name",
    "init_optimizer_state": "workload model_params model_state hyperparameters rng",
    "update_params": f"{_MODEL} batch {_PROGRESS}",
    "prepare_for_eval": f"{_MODEL} {_PROGRESS}",
    "data_selection": (
        "workload input_queue optimizer_state current_param_container model_state hyperparameters global_step rng"
    ),
}
_OPTIONAL = ("get_eval_batch_size", "prepare_for_eval")
_CALLED_BY_KEYWORD = ("update_params", "prepare_for_eval")


@dataclass
class Verdict:
    """What a check found: the files it read, the faults that stop a run, and notes that do not."""

    files: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def shipped_submissions() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(shipped_folder("submissions").glob(f"*/{FILE_NAME}"))}


def require_unambiguous(built_in: str) -> None:
    if Path(built_in, FILE_NAME).exists():
        raise UserError(f"{built_in} is built in, and also a submission here. Write ./{built_in} for yours.")


def _path_of(given: str) -> Path:
    shipped = shipped_submissions().get(given)
    if shipped:
        require_unambiguous(given)
    return shipped or Path(given).expanduser()


def submission_file(given: str) -> Path:
    """The Python file of a submission, given a shipped one's name, a file, or its folder."""
    shipped = shipped_submissions()
    path = _path_of(given)
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no submission at {file}. The shipped ones: {', '.join(shipped)}.")
    return file.resolve()


def checked_source(file: Path) -> str:
    """The text of a submission's file. A fault in its functions raises UserError."""
    verdict = Verdict()
    _check_code(file, verdict)
    if verdict.faults:
        raise UserError(" ".join(verdict.faults))
    return read_text(file)


def lacking(source: str, given: Collection[str]) -> list[str]:
    """The hyperparameters that the code cannot do without, and is not given."""
    return [name for name in _hyperparameters_read(ast.parse(source)) if name not in given]


def unread(file: Path | str, source: str, given: Collection[str]) -> list[str]:
    """A warning for each hyperparameter that the code never names. It may still hand them all to another module."""
    words = set(re.findall(r"\w+", source))
    warnings = []
    for name in given:
        if name in words or "." in name:  # A dotted name is a config key.
            continue
        nearest = difflib.get_close_matches(name, words, n=1, cutoff=0.8)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        warnings.append(f"{file} never names the hyperparameter {name}, so it may have no effect.{hint}")
    return warnings


def check(given: str) -> Verdict:
    """Checks a file, its folder, or a folder that holds submissions at any depth."""
    path = _path_of(given)
    verdict = Verdict()
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    files = _files_in(path) if path.is_dir() else [path]
    for file in files:
        verdict.files.append(str(file))
        if file.suffix == ".json":
            _, faults = search_space.parse_search_space(file)
            verdict.faults += faults
        else:
            _check_one(file, verdict)
    return verdict


def _files_in(folder: Path) -> list[Path]:
    """The submissions' files under a folder, including those that its layout promises and that are missing."""
    found = set(folder.rglob(FILE_NAME))
    found |= {space.with_name(FILE_NAME) for space in folder.rglob(search_space.FILE_NAME)}
    for ruleset in (folder, *folder.iterdir()):
        if ruleset.name not in (EXTERNAL_FOLDER, SELF_FOLDER):
            continue
        subfolders = [path for path in ruleset.glob("*") if path.is_dir() and not path.name.startswith((".", "__"))]
        for home in subfolders or [ruleset]:
            if not any(file.is_relative_to(home) for file in found):
                found.add(home / FILE_NAME)
    return sorted(found) or [folder / FILE_NAME]


def _ruleset_of(file: Path) -> str | None:
    """The nearest of the last three parts of the file's path that names a ruleset, or None."""
    for part in reversed(file.resolve().parts[-3:]):
        if part in (EXTERNAL_FOLDER, SELF_FOLDER):
            return part
    return None


def _check_one(file: Path, verdict: Verdict) -> None:
    """Checks one submission's code, its search space, and that the two agree."""
    tree = _check_code(file, verdict)
    space_file = file.with_name(search_space.FILE_NAME)
    ruleset = _ruleset_of(file)
    names: list[str] = []
    if space_file.exists() and ruleset != SELF_FOLDER:
        space, faults = search_space.parse_search_space(space_file)
        verdict.faults += faults
        if faults:
            return
        names = search_space.names_in(space)
        if tree:
            verdict.notes += unread(file, read_text(file), names)
    elif ruleset == EXTERNAL_FOLDER:
        verdict.faults.append(f"{space_file} is missing. External tuning needs it.")
        return
    elif ruleset is None:
        verdict.notes.append(f"{file} has no {search_space.FILE_NAME} beside it, so it is for self-tuning.")
    if tree is None:
        return
    lack = "the search space lacks it" if names else "there is no search space to give it"
    for name, line in _hyperparameters_read(tree).items():
        if name in names:
            continue
        message = f"{file}, line {line}: it reads hyperparameters.{name}, and {lack}."
        if names or ruleset:
            verdict.faults.append(message)
        else:
            verdict.notes.append(message)


def _check_code(file: Path, verdict: Verdict) -> ast.Module | None:
    """Checks the functions that a submission defines. Returns its syntax tree, or None if it cannot be parsed."""
    try:
        tree = ast.parse(read_text(file))
    except UserError as error:
        verdict.faults.append(str(error))
        return None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        verdict.faults.append(f"{file} is not valid Python: {str(error).replace('<unknown>, ', '')}.")
        return None
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for name in PARAMETERS:
        function = defined.get(name)
        if function:
            verdict.faults += [f"{file}, line {function.lineno}: {name} {fault}." for fault in _faults_of(function)]
        elif any(_binds(node, name) for node in ast.walk(tree)):
            if name not in _OPTIONAL:
                verdict.notes.append(f"{file}: {name} is not a plain def, so it was not checked.")
        elif name not in _OPTIONAL:
            verdict.faults.append(f"{file} lacks def {name}({', '.join(PARAMETERS[name].split())}).")
        elif name == "prepare_for_eval":
            verdict.notes.append(f"{file} has no prepare_for_eval, so the weights are evaluated as they are.")
    return tree


def _binds(node: ast.AST, name: str) -> bool:
    """Whether the node is an import or an assignment that may define `name`."""
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in (name, "*")
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name


def _faults_of(function: ast.FunctionDef) -> Iterator[str]:
    """How the function's parameters differ from those that it will be called with."""
    wanted = PARAMETERS[function.name].split()
    arguments = function.args
    by_keyword = function.name in _CALLED_BY_KEYWORD
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        if default is None:
            required.append(argument.arg)
    if by_keyword:
        usable = [argument.arg for argument in arguments.args + arguments.kwonlyargs]
        takes_the_rest = arguments.kwarg is not None
    else:
        usable = positional
        takes_the_rest = arguments.vararg is not None
    missing = [name for name in wanted if name not in usable and not takes_the_rest]
    given = list(wanted)
    if function.name == "update_params":
        given.append("train_state")
    if missing:
        yield f"lacks the parameter {', '.join(missing)}"
    surplus = [name for name in required if name not in given]
    if surplus:
        yield f"needs {', '.join(surplus)}, which it will not be given"
    if not (by_keyword or missing or surplus) and positional[: len(wanted)] != wanted[: len(positional)]:
        yield f"is called by position, so its parameters must be in this order: {', '.join(wanted)}"


def _hyperparameters_read(tree: ast.Module) -> dict[str, int]:
    """The hyperparameters that the code needs, each with the line that reads it.

    One that the code tests with `hasattr` is optional. Code that assigns to `hyperparameters` may need none.
    """
    read: dict[str, int] = {}
    optional = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id="hyperparameters", ctx=ast.Store()):
                return {}
            case ast.Attribute(value=ast.Name(id="hyperparameters"), attr=name) if not name.startswith("_"):
                read.setdefault(name, node.lineno)
            case ast.Call(func=ast.Name(id="hasattr"), args=[_, ast.Constant(value=name)]):
                optional.add(name)
    return {name: line for name, line in read.items() if name not in optional}
