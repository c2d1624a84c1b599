import json
import sys

import pytest

from hvbench.doctor.local_checks import gpu_check, torch_check
from hvbench.install.probe import Probed
from hvbench.install.proof import find_failure
from hvbench.install.record import BuildRecord
from hvbench.install.toolchain import tensorflow_version
from tests.support.launch import run
from tests.support.pretend_package import pretend_installed, pretend_torch


def problems(environment):
    report = json.loads(run(sys.executable, "-m", "hvbench", "doctor", "--json", env=environment, status=1).stdout)
    return [check["detail"] for check in report["checks"] if check["outcome"] == "problem"]


def test_an_upgraded_tensorflow_is_the_one_problem(tmp_path):
    (problem,) = problems(pretend_installed(tmp_path, "tensorflow", "2.22.99"))
    assert "but 2.22.99 is installed now. Rebuild it with: hvbench setup" in problem


@pytest.mark.parametrize(
    ("version", "record", "finding"),
    [
        ("0.28.1", {}, "was not built by hvbench"),
        ("0.28.1+tf2.22.1.gloo.h5fb13ad5", {}, "was built by an earlier hvbench"),
        ("0.28.1+tf2.22.1.gloo.h0", {"patches": "0"}, "the patches of another version"),
    ],
)
def test_a_horovod_without_todays_patches_is_a_problem(tmp_path, version, record, finding):
    files = {"horovod/metadata.json": json.dumps({"tensorflow": tensorflow_version()} | record)}
    (problem,) = problems(pretend_installed(tmp_path, "horovod", version, files))
    assert finding in problem


@pytest.mark.parametrize(
    ("built_for", "outcome", "detail"),
    [
        ("2.13.0+cu130", "ok", "2.13.0+cu130"),
        ("2.13.0+cpu", "problem", "built for PyTorch 2.13.0+cpu, but 2.13.0+cu130 is installed now"),
        (None, "warning", "built without PyTorch"),
    ],
)
def test_a_pytorch_that_has_changed_or_appeared_is_noticed(tmp_path, monkeypatch, built_for, outcome, detail):
    pretend_torch(tmp_path, "2.13.0+cu130", "13.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    check = torch_check(BuildRecord("2.22.1", built_for, ["gloo"], pytorch_has_nccl=False, patches="0"))
    assert check.outcome == outcome
    assert detail in check.detail


@pytest.mark.parametrize(
    ("weights", "failure"),
    [
        ([0.0, -1.0], "Rank 0 ended with the weight 0, where averaged gradients give -0.5"),  # Nothing was exchanged.
        ([-2.0, -2.0], "Rank 0 ended with the weight -2"),  # The gradients were summed.
        ([-0.5, 0.5], "Rank 1 ended with the weight 0.5"),  # Nothing was broadcast.
        ([-0.5], "did not finish"),
    ],
)
def test_the_proof_refuses_wrong_weights(weights, failure):
    lines = [f"keras on rank {rank} ended with the weight {weight}" for rank, weight in enumerate(weights)]
    assert failure in find_failure("keras", 2, "\n".join(lines))


@pytest.mark.parametrize(
    ("backends", "failure", "outcome", "detail"),
    [
        (["gloo", "nccl"], None, "ok", "ran an op on each"),
        (["gloo"], None, "warning", "hvbench setup --nccl"),
        (["gloo", "nccl"], "On /GPU:0: CUDA_ERROR_INVALID_PTX", "problem", "CUDA_ERROR_INVALID_PTX"),
    ],
)
def test_what_is_said_of_a_gpu_that_tensorflow_sees(backends, failure, outcome, detail):
    check = gpu_check(["H100"], Probed(backends=backends, gpus=1, gpu_warnings=[], gpu_failure=failure))
    assert check.outcome == outcome
    assert detail in check.detail
