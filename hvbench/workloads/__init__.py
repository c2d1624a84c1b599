"""One file or folder per model, and one line in this table."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.kernels.stock import Kernels
from hvbench.workloads.base import Workload
from hvbench.workloads.deep_mnist import DeepMnist
from hvbench.workloads.mlp import MnistMlp
from hvbench.workloads.networks.dlrm import Dlrm
from hvbench.workloads.networks.network import Network
from hvbench.workloads.resnet import ResNet
from hvbench.workloads.small_cnn import SmallCnn
from hvbench.workloads.transformer.model import Transformer

WORKLOADS: dict[str, Callable[[Any, tf.DType, int, Kernels], Workload]] = {
    "deep_mnist": DeepMnist,
    "small_cnn": SmallCnn,
    "mnist_mlp": MnistMlp,
    "resnet18": ResNet,
    "transformer": Transformer,
    "fully_connected": Network,
    "dlrm": Dlrm,
}


def build_workload(config: RunConfig, precision: str, kernels: Kernels) -> Workload:
    return WORKLOADS[config.model.name](config.model, tf.as_dtype(precision), config.seed, kernels)
