import json
import sys

import pytest

from hvbench.errors import UserError
from hvbench.install import source
from hvbench.install.build import local_version
from hvbench.install.toolchain import BuildPlan, plan_build
from tests.support import fake_nvidia
from tests.support.launch import run

HVBENCH = (sys.executable, "-m", "hvbench")


def pretend_installed(folder, name, version):
    """Package metadata that comes first on the path, as an upgrade would leave it."""
    (folder / f"{name}-{version}.dist-info").mkdir()
    (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return {"PYTHONPATH": str(folder)}


def test_a_missing_compiler_gets_the_command_that_installs_one(tmp_path):
    result = run(*HVBENCH, "setup", "--rebuild", env={"PATH": str(tmp_path), "CXX": ""}, status=2)
    assert "apt-get install g++ make" in result.stderr and "Traceback" not in result.stderr


def test_an_upgraded_tensorflow_gets_the_command_that_rebuilds(tmp_path):
    environment = pretend_installed(tmp_path, "tensorflow", "2.22.99")
    message = "but 2.22.99 is installed now. Rebuild it with: hvbench setup"
    assert message in run(*HVBENCH, "train", "deep-mnist", env=environment, status=2).stderr
    report = json.loads(run(*HVBENCH, "doctor", "--json", env=environment, status=1).stdout)
    assert [message in check["detail"] for check in report["checks"] if check["outcome"] == "problem"] == [True]


def test_two_tensorflows_are_refused(tmp_path):
    environment = pretend_installed(tmp_path, "tensorflow_cpu", "2.22.0")
    assert "pip uninstall -y tensorflow tensorflow-cpu" in run(*HVBENCH, "setup", env=environment, status=2).stderr


@pytest.mark.launch
def test_doctor_proves_this_host():
    report = json.loads(run("hvbench", "doctor", "--json").stdout)
    assert (
        report["ok"]
        and {"name": "Allreduce over gloo", "outcome": "ok"}.items()
        <= next(check for check in report["checks"] if "gloo" in check["name"]).items()
    )


def test_a_wheel_is_reused_only_for_the_same_tensorflow_and_mpi():
    plans = [BuildPlan(tf, mpi, None) for tf in ("2.22.0", "2.22.1") for mpi in (None, "-lmpi", "-lmpich")]
    assert len(set(map(local_version, plans))) == 6


def test_what_was_asked_for_and_is_missing_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert plan_build(None, False)[0].backends == ["gloo"]
    with pytest.raises(UserError, match="libopenmpi-dev"):
        plan_build(True, False)


def test_nccl_is_chosen_when_a_gpu_and_cuda_are_there(tmp_path):
    for name in ("bin/nvcc", "include/nccl.h", "include/cuda_runtime.h", "lib64/libnccl.so.2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\necho 'release 12.5, V12.5.82'\n")
    (tmp_path / "bin/nvcc").chmod(0o755)
    script = "from hvbench.install.toolchain import *; print(plan_build(False, None)[0].backends)"
    environment = fake_nvidia.build(tmp_path) | {"CUDA_HOME": str(tmp_path)}
    assert run(sys.executable, "-c", script, env=environment).stdout.strip() == "['gloo', 'nccl']"


def test_an_archive_that_is_not_horovods_is_not_unpacked(tmp_path):
    (tmp_path / "horovod.tar.gz").write_text("something else")
    with pytest.raises(UserError, match="is not Horovod"):
        source.unpack_patched(tmp_path / "horovod.tar.gz", tmp_path, with_mpi=False)
