"""Make a wheel of the patched Horovod and its libraries, offer it for a trial, and install it."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from hvbench.errors import UserError
from hvbench.files import cache_dir, replacing
from hvbench.install import source
from hvbench.install.libraries import compile_libraries, environment_without_horovod_settings, libraries_of
from hvbench.install.plan import BuildPlan
from hvbench.install.record import RECORD_FILE, BuildRecord
from hvbench.install.toolchain import package_version, require_compiler
from hvbench.terminal import say


def local_version(plan: BuildPlan) -> str:
    """The part of Horovod's version after the plus. It names all that the wheel depends on."""
    digest = source.short_digest(source.patches_digest(), [library.cache_name for library in libraries_of(plan)])
    parts = [f"tf{plan.tensorflow_version}", *plan.backends]
    if plan.torch:
        parts.append(f"torch{plan.torch.version}")
    parts.append(f"h{digest}")
    return re.sub(r"[^a-z0-9]+", ".", ".".join(parts).lower())


def is_installed(plan: BuildPlan) -> bool:
    return package_version("horovod") == f"{source.HOROVOD_VERSION}+{local_version(plan)}"


def find_or_make_wheel(plan: BuildPlan, rebuild: bool) -> tuple[Path, bool]:
    """The wheel in the cache, and whether anything had to be compiled for it."""
    cache = cache_dir() / "horovod"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "build.lock"):
        cached_wheels = list(cache.glob(f"horovod-*+{local_version(plan)}-*.whl"))
        if cached_wheels and not rebuild:
            return cached_wheels[0], False
        missing = [library for library in libraries_of(plan) if rebuild or not (cache / library.cache_name).exists()]
        if missing:
            require_compiler()
        archive = source.download(cache)
        with tempfile.TemporaryDirectory(prefix="hvbench-build-") as scratch:
            tree = source.unpack_patched(archive, Path(scratch))
            compile_libraries(missing, plan, tree, cache)
            return _pack_wheel(plan, tree, cache), bool(missing)


def _pack_wheel(plan: BuildPlan, tree: Path, cache: Path) -> Path:
    """Makes a wheel of the patched source `tree` and the cached libraries, and puts it into `cache`."""
    for library in libraries_of(plan):
        shutil.copy(cache / library.cache_name, tree / (library.module + sysconfig.get_config_var("EXT_SUFFIX")))
    record = BuildRecord(
        tensorflow=plan.tensorflow_version,
        pytorch=plan.torch.version if plan.torch else None,
        backends=plan.backends,
        pytorch_has_nccl=plan.torch_cuda is not None,
        patches=source.patches_digest(),
    )
    (tree / RECORD_FILE).write_text(record.as_json())

    environment = environment_without_horovod_settings() | {
        "HOROVOD_SKIP_COMPILE": "1",
        "HOROVOD_LOCAL_VERSION": local_version(plan),
        # At this step it only keeps cffi, which nothing uses, out of the wheel's requirements.
        "HOROVOD_WITHOUT_PYTORCH": "1",
    }
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", str(tree.parent)]
    command = [sys.executable, "-m", "pip", "wheel", *options, str(tree)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        raise UserError(f"pip could not pack Horovod into a wheel:\n{result.stderr.strip()[-1000:]}")
    packed = next(tree.parent.glob("horovod-*.whl"))
    with replacing(cache / packed.name) as partial:
        shutil.copy(packed, partial)
    return cache / packed.name


@contextmanager
def on_trial(wheel: Path, plan: BuildPlan) -> Iterator[dict[str, str]]:
    """Gives the variables with which a process imports the wheel's Horovod in place of the installed one."""
    # In the cache, because /tmp may be mounted so that no library loads from it.
    with tempfile.TemporaryDirectory(prefix="trial-", dir=wheel.parent.absolute()) as folder:
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error):
            raise UserError(f"{wheel} is damaged. Delete it and run `hvbench setup`.") from None
        variables = {"PYTHONPATH": _first_on_path("PYTHONPATH", folder)}
        if plan.cuda:
            # The libraries look for NCCL's package beside them, where it is only once they are installed.
            variables["LD_LIBRARY_PATH"] = _first_on_path("LD_LIBRARY_PATH", str(plan.cuda.nccl_library.parent))
        yield variables


def _first_on_path(variable: str, folder: str) -> str:
    others = os.environ.get(variable)
    return f"{folder}{os.pathsep}{others}" if others else folder


def install_wheel(wheel: Path) -> None:
    say(f"Installing {wheel}")
    options = ["--quiet", "--no-deps", "--no-index", "--force-reinstall"]
    result = subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], capture_output=True, text=True)
    if result.returncode != 0:
        raise UserError(
            f"pip could not install Horovod:\n{result.stderr.strip()[-1000:]}\n"
            "Use a virtual environment that you can write to."
        )
