"""Putting a hook around a framework's function, so that the function behaves as before whatever the hook does."""

from __future__ import annotations

import functools
import sys
from types import CodeType, FunctionType
from typing import Any, Callable, Iterator

from .process import probe
from .segments import Kind


class Hook:
    """What the probe does around each call of a function."""

    is_for_any_thread = False
    idle_in: Kind | None = None
    """The kind of segment in which the hook has nothing to do, for a function that is called very often."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives what `after` needs, or None if `after` has nothing to do for this call."""
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        """Runs when the function has returned or raised."""


class Timed(Hook):
    """Books the call's time to one kind of segment."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        probe.timeline.enter(self._kind)
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        probe.timeline.leave(has_failed)


class Noted(Hook):
    """Calls `note` with the positional arguments of each call, on whichever thread that is made."""

    is_for_any_thread = True

    def __init__(self, note: Callable[[tuple[Any, ...]], None]) -> None:
        self._note = note

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._note(args)
        return None


def _is_traced() -> bool:
    """Whether torch.compile is reading the wrapper, and not running it. `hide_from_dynamo` replaces this."""
    return False


def wrapped(function: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_traced():
            return function(*args, **kwargs)
        state = None
        is_idle = probe.timeline.current.kind is hook.idle_in
        if not is_idle and (hook.is_for_any_thread or probe.watches_this_thread):
            state = probe.safely(hook.before, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            if state is not None:
                probe.safely(hook.after, state, None, True)
            if error.__traceback__ is not None:  # The job's tracebacks do not show this frame.
                error.__traceback__ = error.__traceback__.tb_next
            raise
        if state is not None:
            probe.safely(hook.after, state, result, False)
        return result

    # TensorFlow's AutoGraph leaves a function with this attribute as it is.
    wrapper.autograph_info__ = None  # type: ignore[attr-defined]
    return wrapper


def _hide_wrapper_from_warnings() -> None:
    """A warning's `stacklevel` skips the frames of files with such a name, and so still finds the user's line."""
    constants = tuple(
        constant.replace(co_filename=f"{__file__} (passed over like importlib._bootstrap)")
        if isinstance(constant, CodeType)
        else constant
        for constant in wrapped.__code__.co_consts
    )
    wrapped.__code__ = wrapped.__code__.replace(co_consts=constants)


_hide_wrapper_from_warnings()


def wrap(module: Any, path: str, hook: Hook) -> None:
    """Wraps the function at a dotted path in a module. A version of the framework that lacks it stays as it is."""
    *owners, name = path.split(".")
    owner = module
    for owner_name in owners:
        owner = getattr(owner, owner_name, None)
        if owner is None:
            return
    function = getattr(owner, name, None)
    if function is not None:
        setattr(owner, name, wrapped(function, hook))


def timing(kind: Kind, *paths: str) -> Callable[[Any], None]:
    """An entry for `HOOKS` that books the calls of some functions of a module to one kind."""

    def hook_module(module: Any) -> None:
        for path in paths:
            wrap(module, path, Timed(kind))

    return hook_module


def hide_from_dynamo(is_compiling: Callable[[], bool], skip_code: Callable[[CodeType], None]) -> None:
    """Keeps torch.compile from compiling the probe's functions, and has it look straight through the wrappers."""
    global _is_traced
    _is_traced = is_compiling
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for code in _codes_in(vars(module), name):
                skip_code(code)


def _codes_in(namespace: Any, module_name: str) -> Iterator[CodeType]:
    for value in list(namespace.values()):
        if isinstance(value, type) and value.__module__ == module_name:
            yield from _codes_in(vars(value), module_name)
        elif isinstance(value, FunctionType) and value.__module__ == module_name:
            yield from _with_inner_codes(value.__code__)


def _with_inner_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_codes(constant)
