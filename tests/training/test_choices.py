import dataclasses

import pytest

from hvbench.config.load import load_config
from hvbench.errors import UserError
from hvbench.host.hardware import bfloat16_is_fast
from hvbench.recording.rank_group import Device
from hvbench.training.auto_settings import Choices, choose

CPU = Device("cpu", 1, kernel_build="avx2")
NEW_CPU = dataclasses.replace(CPU, has_bfloat16=True)
UNBUILT = Device("cpu", 1, why_no_kernel_build="Run: hvbench setup")
PASCAL, VOLTA, HOPPER = (Device("gpu", 1, compute_capability=(major, 0)) for major in (6, 7, 9))


@pytest.mark.parametrize(
    ("devices", "settings", "trained_in", "expected"),
    [
        ([CPU], {}, None, Choices("float32", "compiled")),
        ([NEW_CPU, NEW_CPU], {}, None, Choices("bfloat16", "compiled")),
        ([NEW_CPU, CPU], {}, "bfloat16", Choices("float32", "compiled")),
        ([NEW_CPU], {}, "float32", Choices("float32", "compiled")),
        ([CPU, UNBUILT], {}, None, Choices("float32", "stock", "Run: hvbench setup")),
        ([UNBUILT], {"kernels": "stock"}, None, Choices("float32", "stock")),
        ([CPU], {"precision": "float16"}, None, Choices("float16", "stock")),
        ([PASCAL], {}, None, Choices("float32", "xla")),
        ([VOLTA], {}, None, Choices("float16", "xla")),
        ([HOPPER], {"kernels": "stock"}, None, Choices("bfloat16", "stock")),
    ],
)
def test_auto(devices, settings, trained_in, expected):
    assert choose(load_config("deep-mnist", settings), devices, trained_in) == expected


@pytest.mark.parametrize(
    ("flags", "is_fast"),
    [
        pytest.param("avx2 sse4a", False, id="Zen 3"),
        pytest.param("avx2 sse4a avx512f avx512_bf16", True, id="Zen 4"),
        pytest.param("avx2 avx512f avx512_bf16 amx_bf16", True, id="Sapphire Rapids"),
        pytest.param("avx2 avx512f avx512_bf16", False, id="the same in a virtual machine that hides AMX"),
    ],
)
def test_having_the_instructions_does_not_make_bfloat16_fast(flags, is_fast):
    assert bfloat16_is_fast(set(flags.split())) == is_fast


@pytest.mark.parametrize(("device", "message"), [(UNBUILT, "hvbench setup"), (HOPPER, "are for CPUs")])
def test_kernels_that_were_asked_for_are_never_replaced(device, message):
    with pytest.raises(UserError, match=message):
        choose(load_config("deep-mnist", {"kernels": "compiled"}), [device])


@pytest.mark.parametrize(("device", "precision"), [(NEW_CPU, "float32"), (HOPPER, "bfloat16")])
def test_resnet_takes_half_precision_only_on_gpus(device, precision):
    assert choose(load_config("cifar-resnet18"), [device]).precision == precision
