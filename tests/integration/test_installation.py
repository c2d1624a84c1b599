"""A new environment outside the checkout, with hvbench from a wheel and only the packages that it asks for."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hvbench.install.kernels import BUILDS, library_path
from hvbench.rundir.reader import read_run
from tests.support.launch import run

CHECKOUT = Path(__file__).parents[2]


def requirements_of(name, extras=()):
    for text in importlib.metadata.requires(name) or []:
        requirement = Requirement(text)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement


def required_files():
    """Those of all packages here that hvbench needs without extras, relative to site-packages."""
    waiting = list(requirements_of("hvbench"))
    names = set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name not in names or requirement.extras:
            names.add(name)
            waiting += requirements_of(name, requirement.extras)
    return {file for name in names for file in importlib.metadata.files(name) if file.parts[0] != ".."}


def lend_packages(prefix):
    """Links spare pip from unpacking 3 GB again. It still fetches whatever else the wheel asks for."""
    here = Path(sysconfig.get_path("purelib"))
    there = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # These are named after their sources, so they count only if the wheel brings the same ones.
    kernels = [library_path(build).relative_to(here) for build in BUILDS]
    for file in [*required_files(), *kernels]:
        if (here / file).exists():
            (there / file).parent.mkdir(parents=True, exist_ok=True)
            (there / file).symlink_to(here / file)


def copy_as_repository(source):
    for folder in ("hvbench", "configs", "monitors"):
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.py", "setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / file, source)
    commit = ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--no-gpg-sign", "-m", "Test"]
    for arguments in (["init"], ["add", "."], commit):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)


@pytest.mark.install
def test_from_a_wheel_and_from_a_git_url(tmp_path, real_cache):
    source = tmp_path / "source"
    prefix = tmp_path / "environment"
    copy_as_repository(source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    lend_packages(prefix)
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    inside = {"cwd": tmp_path, "env": {"PATH": path, "HVBENCH_CACHE": str(real_cache)}, "timeout_s": 1200}
    pip = [prefix / "bin/python", "-m", "pip"]
    try:
        run(*pip, "install", next(tmp_path.glob("hvbench-*.whl")), **inside)
        assert "No module named 'pytest'" in run("python", "-c", "import pytest", status=1, **inside).stderr
        assert "hvbench setup" in run("hvbench", "train", "deep-mnist", status=2, **inside).stderr
        assert json.loads(run("hvbench", "setup", "--json", **inside).stdout)["needed"] == "cached wheel"
        run("horovodrun", "-np", 2, "hvbench", "train", "deep-mnist", "--steps", 3, **inside)

        run(*pip, "uninstall", "-y", "hvbench", **inside)
        run(*pip, "install", f"git+{source.as_uri()}", **inside)
        run("horovodrun", "-np", 2, "hvbench", "train", "deep-mnist", "--steps", 3, **inside)
        runs = list(tmp_path.glob("runs/*"))
        overviews = [json.loads(run("hvbench", "report", path, "--json", **inside).stdout)["run"] for path in runs]
    finally:
        shutil.rmtree(prefix)
    assert {read_run(path).last.kernels for path in runs} == {"compiled"}
    assert [(o["status"], o["ranks"], o["synthetic_data"]) for o in overviews] == [("complete", 2, True)] * 2
