"""A new environment outside the checkout, with everything installed from the package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from hvbench.rundir.reader import read_run
from tests.support.launch import run

CHECKOUT = Path(__file__).parents[2]


def test_from_a_wheel_and_from_a_git_url(tmp_path, real_cache):
    source, prefix = tmp_path / "source", tmp_path / "environment"
    for folder in ("hvbench", "configs", "monitors"):
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.py", "setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / file, source)
    commit = ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--no-gpg-sign", "-m", "Test"]
    for arguments in (["init"], ["add", "."], commit):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    run(sys.executable, "-m", "venv", prefix)
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    inside = {"cwd": tmp_path, "env": {"PATH": path, "HVBENCH_CACHE": str(real_cache)}, "timeout_s": 1200}
    try:
        run("pip", "install", "--no-compile", next(tmp_path.glob("hvbench-*.whl")), **inside)
        assert "hvbench setup" in run("hvbench", "train", "deep-mnist", status=2, **inside).stderr
        assert json.loads(run("hvbench", "setup", "--json", **inside).stdout)["needed"] == "cached wheel"
        run("horovodrun", "-np", 2, "hvbench", "train", "deep-mnist", "--steps", 3, **inside)

        run("pip", "uninstall", "-y", "hvbench", **inside)
        run("pip", "install", f"git+{source.as_uri()}", **inside)
        run("horovodrun", "-np", 2, "hvbench", "train", "deep-mnist", "--steps", 3, **inside)
        overviews = [
            json.loads(run("hvbench", "report", p, "--json", **inside).stdout)["run"] for p in tmp_path.glob("runs/*")
        ]
        assert {read_run(path).last.kernels for path in tmp_path.glob("runs/*")} == {"compiled"}
    finally:
        shutil.rmtree(prefix)
    assert [(o["status"], o["ranks"], o["synthetic_data"]) for o in overviews] == [("complete", 2, True)] * 2
