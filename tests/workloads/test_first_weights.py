import numpy as np
import pytest

from hvbench.config.load import load_config
from hvbench.kernels.stock import Kernels
from hvbench.workloads import build_workload


@pytest.mark.parametrize("seed", [0, 7])
def test_deep_mnists_kernels_have_the_bits_of_drawing_each_at_once(seed):
    workload = build_workload(load_config("deep-mnist", {"seed": seed}), "float32", Kernels())
    random = np.random.default_rng(seed)
    for layer in ("conv1", "conv2", "hidden", "output"):
        kernel = workload.weights[f"{layer}/kernel"].numpy()
        expected = random.standard_normal(kernel.shape)
        while (outside := np.abs(expected) > 2).any():
            expected[outside] = random.standard_normal(outside.sum())
        assert np.array_equal(kernel, (0.1 * expected).astype(np.float32))
