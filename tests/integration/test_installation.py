"""A new environment outside the checkout, with hvbench from a wheel and only the packages that it asks for."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from hvbench.install.kernels import BUILDS, library_path
from hvbench.rundir.reader import read_run
from tests.support.environments import (
    CHECKOUT,
    declared_requirements,
    lend_packages,
    make_light_environment,
    site_packages_of,
)
from tests.support.launch import run


def lend_training(prefix, except_package):
    """Spares `setup` from fetching TensorFlow and from compiling the kernels."""
    lend_packages(prefix, [wanted for wanted in declared_requirements("training") if wanted.name != except_package])
    # The kernels are named after their sources, so they count only if the wheel brings the same ones.
    for library in map(library_path, BUILDS):
        folder = site_packages_of(prefix) / library.parent.name
        folder.mkdir(exist_ok=True)
        (folder / library.name).symlink_to(library)


def files_left_out_of(wheel, source):
    files = {str(path.relative_to(source)) for path in (source / "hvbench").rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        return files - set(archive.namelist())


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
    wheel = next(tmp_path.glob("hvbench-*.whl"))
    assert files_left_out_of(wheel, source) == set()
    make_light_environment(prefix)
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    inside = {"cwd": tmp_path, "env": {"PATH": path, "HVBENCH_CACHE": str(real_cache)}, "timeout_s": 1200}
    pip = [prefix / "bin/python", "-m", "pip"]
    try:
        run(*pip, "install", wheel, **inside)
        for module in ("pytest", "tensorflow"):
            assert f"No module named '{module}'" in run("python", "-c", f"import {module}", status=1, **inside).stderr
        assert "hvbench setup" in run("hvbench", "train", "deep-mnist", status=2, **inside).stderr

        lend_training(prefix, except_package="sentencepiece")
        done = json.loads(run("hvbench", "setup", "--json", **inside).stdout)
        assert done["installed"] == ["sentencepiece>=0.2"]
        assert done["needed"] == "cached wheel"
        run("horovodrun", "-np", 2, "hvbench", "train", "deep-mnist", "--steps", 3, **inside)

        run(*pip, "uninstall", "-y", "hvbench", **inside)
        run(*pip, "install", f"git+{source.as_uri()}", **inside)
        run("hvbench", "train", "deep-mnist", "--steps", 3, **inside)
        runs = list(tmp_path.glob("runs/*"))
        overviews = [json.loads(run("hvbench", "report", path, "--json", **inside).stdout)["run"] for path in runs]
    finally:
        shutil.rmtree(prefix)
    assert {read_run(path).last.kernels for path in runs} == {"compiled"}
    assert {(overview["status"], overview["synthetic_data"]) for overview in overviews} == {("complete", True)}
    assert sorted(overview["ranks"] for overview in overviews) == [1, 2]
