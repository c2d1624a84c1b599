"""Telling the user's own code from that of libraries, and reading its lines."""

from __future__ import annotations

import functools
import linecache
import os
import re
import traceback
from types import FrameType
from typing import Iterable

from .messages import Site
from .thread_frames import outwards

FRAMEWORKS = frozenset(
    """torch torchvision torchaudio torchmetrics functorch triton tensorflow keras tf_keras horovod lightning
    pytorch_lightning lightning_fabric lightning_utilities transformers accelerate deepspeed""".split()  # noqa: SIM905
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PROBE_FOLDER = os.path.dirname(__file__) + os.sep
_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_GENERATED = re.compile(r"^<(?!string>|stdin>)|__autograph_generated|/torchinductor_")
_LOOP_HEADER = re.compile(r"\s*(for|while)\b")
_MAX_TEXT_LETTERS = 200
_MAX_FRAMES = 12

# Installed packages that hold the training loop, and so are the user's own.
_adopted_packages: set[str] = set()


@functools.lru_cache(maxsize=8192)
def is_users_file(file: str, module_name: str = "") -> bool:
    """Whether a file is the user's. `module_name` also tells a framework that was installed from its source."""
    if module_name.partition(".")[0] in FRAMEWORKS or file.startswith(_PROBE_FOLDER) or _GENERATED.search(file):
        return False
    if file.startswith("<"):  # `python -c`, or what a library such as dataclasses has compiled.
        return module_name == "__main__"
    installed = _INSTALLED.search(file)
    if installed:
        return installed[1] in _adopted_packages
    return not file.startswith(_STANDARD_LIBRARY)


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename, module_name_of(frame))


def module_name_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def adopt_training_package(frame: FrameType) -> None:
    """Takes the package that calls the framework from this stack for the user's, also if it was installed."""
    for outer in outwards(frame):
        if is_users(outer):
            return
        installed = _INSTALLED.search(outer.f_code.co_filename)
        is_ours = outer.f_code.co_filename.startswith(_PROBE_FOLDER)
        if installed and installed[1] not in FRAMEWORKS and not is_ours:
            _adopted_packages.add(installed[1])
            is_users_file.cache_clear()
            return


@functools.lru_cache(maxsize=4096)
def site_at(file: str, line: int, function: str) -> Site:
    text = linecache.getline(file, line).strip()[:_MAX_TEXT_LETTERS]
    if not file.startswith("<"):
        file = os.path.abspath(file)
    return Site(file, line, function, text)


def site_of(frame: FrameType) -> Site:
    code = frame.f_code
    return site_at(code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)


def users_stack(stack: Iterable[FrameType]) -> list[Site]:
    """The user's lines in a stack, the innermost first."""
    return [site_of(frame) for frame in stack if is_users(frame)][:_MAX_FRAMES]


def users_traceback(error: BaseException) -> list[Site]:
    """The user's lines that an exception has passed through, the innermost first."""
    found = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_users(frame):
            found.append(site_at(frame.f_code.co_filename, line, frame.f_code.co_name))
    return found[::-1][:_MAX_FRAMES]


def innermost_site(stack: Iterable[FrameType]) -> Site | None:
    for frame in stack:
        if is_users(frame):
            return site_of(frame)
    return None


def has_left_loop(stack: list[Site], stack_of_a_step: list[Site]) -> bool:
    """Whether `stack` is outside the innermost loop around `stack_of_a_step`. False if that loop is a library's."""
    for step_site in stack_of_a_step:
        lines = _loop_around(step_site)
        if lines:
            return not any(site.file == step_site.file and site.line in lines for site in stack)
    return False


@functools.lru_cache(maxsize=64)
def _loop_around(site: Site) -> range | None:
    """The lines of the innermost loop around a site. Indentation tells, because parsing could print warnings."""
    numbered = enumerate(linecache.getlines(site.file), start=1)
    code = [(number, text) for number, text in numbered if text.strip() and not text.lstrip().startswith(("#", ")"))]
    depth = None
    for number, text in reversed(code):
        if number > site.line or (depth is not None and _indent(text) >= depth):
            continue
        depth = _indent(text)
        if text.lstrip().startswith("def "):
            return None
        if _LOOP_HEADER.match(text):
            after = [later for later, later_text in code if later > number and _indent(later_text) <= depth]
            return range(number, after[0] if after else code[-1][0] + 1)
    return None


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
