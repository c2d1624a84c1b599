import shutil
import sys
import zipfile

import pytest

from hvbench.errors import UserError
from hvbench.install import source
from hvbench.install.build import local_version
from hvbench.install.frameworks import Torch
from hvbench.install.libraries import libraries_of
from hvbench.install.plan import BuildPlan, plan_build
from hvbench.install.toolchain import package_version
from tests.support.launch import run
from tests.support.pretend_package import pretend_installed

HVBENCH = (sys.executable, "-m", "hvbench")
ARCHIVE = f"horovod/horovod-{source.HOROVOD_VERSION}.tar.gz"
PLAN = BuildPlan("2.22.0", None, None, Torch("2.13.0+cpu", None))


def test_a_missing_compiler_gets_the_command_that_installs_one(tmp_path):
    result = run(*HVBENCH, "setup", "--rebuild", env={"PATH": str(tmp_path), "CXX": ""}, status=2)
    assert "apt-get install g++ make" in result.stderr
    assert "Traceback" not in result.stderr


def test_an_upgraded_tensorflow_gets_the_command_that_rebuilds(tmp_path):
    environment = pretend_installed(tmp_path, "tensorflow", "2.22.99")
    message = "but 2.22.99 is installed now. Rebuild it with: hvbench setup"
    assert message in run(*HVBENCH, "train", "deep-mnist", env=environment, status=2).stderr


def test_two_tensorflows_are_refused(tmp_path):
    environment = pretend_installed(tmp_path, "tensorflow_cpu", "2.22.0")
    assert "pip uninstall -y tensorflow tensorflow-cpu" in run(*HVBENCH, "setup", env=environment, status=2).stderr


@pytest.mark.parametrize(
    ("package", "version", "buildable"),
    [
        ("tensorflow", "2.15.1", "only for 2.22.x"),
        ("tensorflow", "2.23.0rc1", "only for 2.22.x"),
        ("torch", "2.6.0+cu124", "PyTorch 2.7 to 2.14"),
        ("torch", "3.0.0", "PyTorch 2.7 to 2.14"),
    ],
)
def test_a_version_that_cannot_be_built_for_gets_one_line(tmp_path, package, version, buildable):
    environment = pretend_installed(tmp_path, package, version)
    (line,) = run(*HVBENCH, "setup", env=environment, status=2).stderr.splitlines()
    assert version in line
    assert buildable in line


def test_a_failed_compilation_leaves_the_installed_horovod(tmp_path, real_cache):
    (tmp_path / "horovod").mkdir()
    shutil.copy(real_cache / ARCHIVE, tmp_path / ARCHIVE)
    before = package_version("horovod")
    result = run(*HVBENCH, "setup", "--rebuild", env={"HVBENCH_CACHE": str(tmp_path), "CXX": "false"}, status=2)
    assert f"The log is {tmp_path}/horovod/build.log" in result.stderr
    assert package_version("horovod") == before


def test_a_wheel_that_fails_its_proof_is_not_installed(tmp_path, monkeypatch):
    # Another TensorFlow makes setup look for another wheel.
    environment = pretend_installed(tmp_path, "tensorflow", "2.22.99") | {"HVBENCH_CACHE": str(tmp_path / "cache")}
    monkeypatch.syspath_prepend(tmp_path)
    name = local_version(plan_build(None, None)[0])
    (tmp_path / "cache/horovod").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / f"cache/horovod/horovod-0.28.1+{name}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("horovod/__init__.py", "raise ImportError('a broken build')")
    before = package_version("horovod")
    result = run(*HVBENCH, "setup", env=environment, status=2)
    assert "Allreduce over gloo failed, so nothing was installed" in result.stderr
    assert "a broken build" in result.stderr
    assert package_version("horovod") == before


def test_a_wheel_is_reused_only_for_the_same_frameworks_and_mpi():
    plans = [
        BuildPlan(tensorflow, mpi, None, torch)
        for tensorflow in ("2.22.0", "2.22.1")
        for mpi in (None, "-lmpi", "-lmpich")
        for torch in (None, Torch("2.13.0+cpu", None), Torch("2.13.0+cu130", "13.0"))
    ]
    assert len(set(map(local_version, plans))) == len(plans)


def test_tensorflows_library_is_the_same_with_and_without_pytorch():
    assert libraries_of(PLAN)[:1] == libraries_of(BuildPlan("2.22.0", None, None))


@pytest.mark.parametrize(("changed_file", "needs_compiling"), [("util.py", False), ("common.cc", True)])
def test_a_new_patch_needs_compiling_only_if_it_changes_more_than_python(
    tmp_path, monkeypatch, changed_file, needs_compiling
):
    wheel_before = local_version(PLAN)
    libraries_before = libraries_of(PLAN)
    shutil.copytree(source.PATCH_FOLDER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "99-new.patch").write_text(f"A reason.\n\n--- /dev/null\n+++ b/{changed_file}\n@@ -0,0 +1 @@\n+\n")
    monkeypatch.setattr(source, "PATCH_FOLDER", tmp_path)
    assert local_version(PLAN) != wheel_before
    assert (libraries_of(PLAN) != libraries_before) == needs_compiling


@pytest.mark.parametrize("patch_file", source.patch_files(), ids=lambda path: path.stem)
def test_each_patch_starts_with_its_reason(patch_file):
    reason = patch_file.read_text().partition("--- ")[0]
    assert ". " in reason.replace("\n", " ")


def test_an_archive_that_is_not_horovods_is_not_unpacked(tmp_path):
    (tmp_path / "horovod.tar.gz").write_text("something else")
    with pytest.raises(UserError, match="is not Horovod"):
        source.unpack_patched(tmp_path / "horovod.tar.gz", tmp_path)
