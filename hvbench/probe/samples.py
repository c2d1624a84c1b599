"""What a look at the training thread's stack says about time that no hook explains."""

from __future__ import annotations

import functools
import inspect
import re
from types import CodeType, FrameType
from typing import Iterable, NamedTuple

from . import sites
from .messages import Site

_LOADING_WORDS = {"load", "loader", "fetch", "collate", "getitem", "batches", "dataset", "augment", "preprocess"}
_MAKING_WORDS = {"get", "make", "next", "read", "sample", "build", "prepare", "generate", "create", "random", "decode"}
_DATA_WORDS = {"batch", "minibatch", "data", "example", "examples", "sample", "samples", "image", "images", "inputs"}
_REPORTING_WORDS = {"log", "logger", "logging", "report", "metric", "metrics", "stats", "plot", "histogram"}
_REPORTING_WORDS |= {"histograms", "upload", "print", "summary", "summarize", "summarise", "monitor", "debug", "dump"}
# Such as `log_prob`, where the word means a logarithm.
_MATHEMATICAL_WORDS = {"prob", "probs", "softmax", "likelihood", "loss", "sum", "det", "var"}
_SAVING_NAME = re.compile(r"checkpoint|ckpt|save_?(model|state|weights)", re.IGNORECASE)
# Such as `np.savez("checkpoint.npz", ...)`, which no hook sees.
_SAVING_LINE = re.compile(
    r"(?=.*(checkpoint|ckpt|state_dict|get_weights)).*\b(save\w*|dump|write\w*|copyfile|copytree)\(", re.IGNORECASE
)
_EVALUATING_NAME = re.compile(r"eval|validat|(^|_)(val|valid|test)(_|$)", re.IGNORECASE)
_LOGGING_LIBRARY = re.compile(r"tensorboard|wandb|mlflow|comet|neptune|clearml|/loggers/|csv_logger")
# A line of the loop that gets the next batch.
_FETCHING_LINE = re.compile(
    r"for\b|.*\bnext\(|\(?(batch|[xX]|xb|inputs?|images?|data|features|tokens)(, *\w+)*\)? *=[^=]|.*\.to\(.*device"
)
_LINE_WITHOUT_TENSORS = re.compile(r"\b(sleep|print|open|write|flush|tolist|numpy|np|json|pickle|requests)\b")
_TENSOR_NAMES = frozenset(
    """torch tf F nn ops keras grad mean sum view reshape softmax log_softmax matmul pow exp log abs norm detach to
    float T t size shape clamp sigmoid relu""".split()  # noqa: SIM905
)
_IDLE_MODULES = ("threading", "queue", "multiprocessing", "concurrent", "selectors")


class Clues(NamedTuple):
    """What the names and lines in a stack suggest. They decide only between the hooks."""

    is_trainers_own: bool = False
    """The stack is inside a library's training loop, such as `fit`, and not in anything that the user gave to it."""
    is_tensor_work: bool = False
    is_in_model: bool = False
    is_loading: bool = False
    is_reporting: bool = False
    is_saving: bool = False
    is_housekeeping: bool = False
    """Such as zeroing the gradients, or moving the learning rate on."""


class Sample(NamedTuple):
    taken_s: float
    seconds: float
    """The time that the sample stands for."""
    site: Site | None
    clues: Clues = Clues()
    is_of_a_loader: bool = False
    """Whether the site is in another thread, which makes the batch that the training thread waits for."""


def clues_in(stack: list[FrameType], stack_of_a_step: list[Site]) -> Clues:
    """The clues in a stack. `stack_of_a_step` has the user's lines at a step's end, which are those of the loop."""
    loop_functions = {(site.file, site.function) for site in stack_of_a_step}
    in_libraries: list[FrameType] = []
    called_by_loop: list[FrameType] = []
    loop_site = None
    for outer in stack:
        if not sites.is_users(outer):
            if not called_by_loop:
                in_libraries.append(outer)
            continue
        site = sites.site_of(outer)
        if (site.file, site.function) in loop_functions:
            loop_site = site
            break
        called_by_loop.append(outer)

    codes = [outer.f_code for outer in called_by_loop]
    is_in_logger = any(_LOGGING_LIBRARY.search(outer.f_code.co_filename) for outer in in_libraries)
    is_at_step = not stack_of_a_step or loop_site == stack_of_a_step[0]
    is_fetching_line = loop_site is not None and bool(_FETCHING_LINE.match(loop_site.text))
    is_reporting = is_in_logger or any(map(_is_reporting, codes))
    innermost_site = sites.site_of(called_by_loop[0]) if called_by_loop else loop_site
    is_saving_line = innermost_site is not None and bool(_SAVING_LINE.match(innermost_site.text))
    return Clues(
        is_trainers_own=is_at_step and not codes and not is_in_logger,
        is_tensor_work=_is_tensor_work(in_libraries, called_by_loop, loop_site),
        is_in_model=any(code.co_name in ("forward", "call") for code in codes),
        is_loading=not is_reporting and (is_fetching_line or any(map(_is_loading, codes))),
        is_reporting=is_reporting,
        is_saving=is_saving_line or any(_SAVING_NAME.search(code.co_name) for code in codes),
        is_housekeeping=not codes and any(_is_housekeeping(outer) for outer in in_libraries),
    )


def looks_like_a_pause(stack: list[Site], stack_of_a_step: list[Site]) -> bool:
    """Whether the loop has called a function whose name says that it evaluates or saves."""
    names = {site.function for site in stack} - {site.function for site in stack_of_a_step}
    return any(map(names_a_pause, names))


def names_a_pause(function_name: str) -> bool:
    return bool(_SAVING_NAME.search(function_name) or _EVALUATING_NAME.search(function_name))


def loading_site(stacks_of_other_threads: Iterable[list[FrameType]]) -> Site | None:
    """The user's line at which another thread is making batches, as for `tf.data` or a prefetching queue."""
    for stack in stacks_of_other_threads:
        if sites.module_name_of(stack[0]).startswith(_IDLE_MODULES):
            continue
        users = [outer for outer in stack if sites.is_users(outer)]
        is_called_by_tensorflow = sites.module_name_of(stack[-1]).startswith(("tensorflow", "keras", "tf_keras"))
        if users and (is_called_by_tensorflow or any(_is_loading(outer.f_code) for outer in users)):
            return sites.site_of(users[0])
    return None


def _is_tensor_work(in_libraries: list[FrameType], called_by_loop: list[FrameType], loop_site: Site | None) -> bool:
    if in_libraries:
        return sites.module_name_of(in_libraries[-1]).partition(".")[0] in {*sites.FRAMEWORKS, __package__}
    if not called_by_loop:
        return loop_site is not None and not _LINE_WITHOUT_TENSORS.search(loop_site.text)
    innermost = called_by_loop[0]
    if _LINE_WITHOUT_TENSORS.search(sites.site_of(innermost).text):
        return False
    # A short function such as `return a * b` names nothing at all.
    names = innermost.f_code.co_names
    return not names or not _TENSOR_NAMES.isdisjoint(names)


def _is_housekeeping(frame: FrameType) -> bool:
    return frame.f_code.co_name == "zero_grad" or sites.module_name_of(frame).startswith(("torch.optim", "torch.amp"))


def _words_of(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+", name)}


@functools.lru_cache(maxsize=4096)
def _is_loading(code: CodeType) -> bool:
    if code.co_flags & inspect.CO_GENERATOR and code.co_name != "<genexpr>":
        return True
    words = _words_of(code.co_name)
    return code.co_name == "__next__" or bool(words & _LOADING_WORDS or (words & _MAKING_WORDS and words & _DATA_WORDS))


@functools.lru_cache(maxsize=4096)
def _is_reporting(code: CodeType) -> bool:
    words = _words_of(code.co_name)
    return bool(words & _REPORTING_WORDS) and not words & _MATHEMATICAL_WORDS
