"""Hooks a framework's modules as the job imports them. A process that imports no framework loads no more than this."""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False  # Importing `typing` would slow the start of every Python in the job.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For a framework's top package, the probe's modules whose `HOOKS` name the modules in it that matter.
_HOOK_MODULES = {
    "torch": ("pytorch", "pytorch_ranks", "pytorch_gpu"),
    "tensorflow": ("tensorflow",),
    "horovod": ("horovod",),
    "keras": ("keras",),
    "tf_keras": ("keras",),
    "lightning": ("trainers",),
    "pytorch_lightning": ("trainers",),
    "transformers": ("trainers",),
    "safetensors": ("trainers",),
    "hvbench": ("trainers",),
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Finds nothing itself. It asks the other finders, and has a hook run after the module that they found."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        hook = _hook_for(name)
        if hook is None:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _HookingLoader(spec.loader, hook)  # type: ignore[assignment]
                return spec
        return None


def _hook_for(name: str) -> Any:
    try:
        for hook_module in _HOOK_MODULES.get(name.partition(".")[0], ()):
            hooks = importlib.import_module(f".frameworks.{hook_module}", __package__).HOOKS
            if name in hooks:
                return hooks[name]
    except Exception:  # The job goes on without the probe.
        _HOOK_MODULES.clear()
    return None


class _HookingLoader:
    def __init__(self, loader: Any, hook: Any) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        importlib.import_module(".process", __package__).probe.safely(self._hook, module)
