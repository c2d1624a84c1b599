"""Which backends `setup` chooses. The CUDA toolkits are stand-ins, which only say their version."""

import sys

import pytest

from hvbench.errors import UserError
from hvbench.install.build import local_version
from hvbench.install.libraries import libraries_of
from hvbench.install.plan import plan_build
from tests.support import fake_nvidia
from tests.support.launch import run
from tests.support.pretend_package import pretend_installed, pretend_torch


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A folder that comes first on the path, with a Horovod that has only Gloo."""
    folder = tmp_path / "packages"
    pretend_installed(folder, "horovod", "0.28.1+tf2.22.1.gloo.h0")
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Makes one, with NCCL, and names it with CUDA_HOME."""

    def make(version, headers="include"):
        home = tmp_path / "cuda"
        for name in ("bin/nvcc", "include/nccl.h", f"{headers}/cuda_runtime.h", "lib64/libnccl.so.2"):
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(f"#!/bin/sh\necho 'release {version}, V{version}.82'\n")
        (home / "bin/nvcc").chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(home))
        return home

    return make


def pretend_nccl_package(packages):
    pretend_installed(packages, "nvidia_nccl_cu12", "2.30.7")


def test_mpi_is_left_out_where_there_is_none_unless_it_was_asked_for(packages, monkeypatch):
    monkeypatch.setenv("PATH", str(packages))
    assert plan_build(None, False)[0].backends == ["gloo"]
    with pytest.raises(UserError, match="libopenmpi-dev"):
        plan_build(True, False)


def test_nccl_is_chosen_when_a_gpu_and_cuda_are_there(tmp_path, toolkit):
    toolkit("12.5")
    script = "from hvbench.install.plan import plan_build; print(plan_build(False, None)[0].backends)"
    assert run(sys.executable, "-c", script, env=fake_nvidia.build(tmp_path)).stdout.strip() == "['gloo', 'nccl']"


def test_nccl_is_chosen_on_a_login_node_with_the_cuda_extra(packages, toolkit):
    toolkit("12.5")
    pretend_nccl_package(packages)
    assert plan_build(False, None)[0].backends == ["gloo", "nccl"]


def test_the_cuda_extra_without_a_usable_toolkit_gets_a_note(packages, toolkit):
    toolkit("13.0")
    pretend_nccl_package(packages)
    plan, notes = plan_build(False, None)
    assert plan.backends == ["gloo"]
    assert "which has CUDA 13.0" in notes[0]


@pytest.mark.parametrize("backend", ["mpi", "nccl"])
def test_an_installed_backend_is_dropped_only_on_request(tmp_path, monkeypatch, backend):
    pretend_installed(tmp_path, "horovod", f"0.28.1+tf2.22.1.gloo.{backend}.h0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(UserError, match=f"hvbench setup --no-{backend}"):
        plan_build(None, None)
    assert plan_build(False, False)[0].backends == ["gloo"]


def test_a_cuda_home_without_a_toolkit_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(UserError, match=f"CUDA_HOME is {tmp_path}, which lacks"):
        plan_build(False, True)


@pytest.mark.parametrize("named", ["", "targets/x86_64-linux"])
def test_condas_layout_is_accepted(toolkit, monkeypatch, named):
    home = toolkit("12.6", headers="targets/x86_64-linux/include")
    monkeypatch.setenv("CUDA_HOME", str(home / named))
    assert plan_build(False, True)[0].cuda.home == home


def test_the_list_of_architectures_names_the_wheel(toolkit, monkeypatch):
    toolkit("12.6")

    def name_for(architectures):
        monkeypatch.setenv("HOROVOD_BUILD_CUDA_CC_LIST", architectures)
        return local_version(plan_build(False, True)[0])

    assert name_for("80,90") == name_for("9.0 8.0")
    assert name_for("80,90") != name_for("80")
    with pytest.raises(UserError, match="as in 70,80,90"):
        name_for("Ampere")


@pytest.mark.parametrize(
    ("version", "cuda", "has_nccl", "notes"),
    [("2.13.0+cpu", None, False, 0), ("2.13.0+cu126", "12.6", True, 0), ("2.13.0+cu130", "13.0", False, 1)],
)
def test_pytorch_gets_nccl_only_if_it_is_for_the_same_cuda(
    packages, toolkit, monkeypatch, version, cuda, has_nccl, notes
):
    toolkit("12.6")
    pretend_torch(packages, version, cuda)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    plan, given_notes = plan_build(False, True)
    assert [library.cuda is not None for library in libraries_of(plan)] == [True, has_nccl]
    assert len(given_notes) == notes
