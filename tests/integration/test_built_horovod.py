"""What `doctor` and Horovod itself say of the Horovod that `setup` built."""

import json
import re
import sys

import pytest

from hvbench.install.record import installed_record
from hvbench.install.toolchain import package_version
from tests.support import fake_nvidia
from tests.support.launch import needs_torch, run

pytestmark = pytest.mark.launch


def test_doctor_proves_each_front_end_and_says_why_a_gpu_is_not_used(tmp_path):
    environment = fake_nvidia.build(tmp_path) | {"CUDA_VISIBLE_DEVICES": "-1"}
    report = json.loads(run("hvbench", "doctor", "--json", env=environment).stdout)
    details = {check["name"]: check["detail"] for check in report["checks"]}
    expected = {"Allreduce over gloo", "Keras 3 fit"}
    if "mpi" in installed_record().backends:
        expected.add("Allreduce over mpi")
    if package_version("tf_keras"):
        expected.add("tf_keras fit")
    if package_version("torch"):
        expected.add("horovod.torch")
    assert {name for name, detail in details.items() if detail == "2 ranks ended with the right weight"} == expected
    assert re.search(r"TensorFlow sees none.*\n +TensorFlow: .*cu", details["GPUs"])


def test_horovodrun_lists_what_was_built():
    record = installed_record()
    listed = re.findall(r"\[X\] (\w+)", run("horovodrun", "--check-build").stdout)
    frameworks = {"tensorflow", "pytorch"} if record.pytorch else {"tensorflow"}
    assert {name.lower() for name in listed} == frameworks | set(record.backends)


@needs_torch
def test_horovod_torch_refuses_another_pytorch():
    program = "import torch; torch.__version__ = '2.12.0'; import horovod.torch"
    last_line = run(sys.executable, "-c", program, status=1).stderr.splitlines()[-1]
    assert last_line.endswith("but 2.12.0 is installed now. Rebuild it with: hvbench setup")
