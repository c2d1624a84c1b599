"""Python imports this at its start, because `hvbench monitor` has put this folder on PYTHONPATH.

It loads the probe, and then the sitecustomize that it hides. Any Python may run it, so its syntax suits them all.
"""

import os
import sys

_PACKAGE_NAME = "_hvbench_probe"
_BOOT_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _load_probe():
    package = type(sys)(_PACKAGE_NAME)
    package.__path__ = [os.path.dirname(_BOOT_FOLDER)]
    sys.modules[_PACKAGE_NAME] = package
    __import__(_PACKAGE_NAME + ".import_watcher", fromlist=["install"]).install()


def _load_hidden_sitecustomize():
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        # The import that is under way fails unless it finds a module of its name.
        sys.modules.setdefault("sitecustomize", this_module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _BOOT_FOLDER]
if sys.version_info >= (3, 8):
    try:
        _load_probe()
    except Exception:  # The job goes on without the probe.
        pass
_load_hidden_sitecustomize()
