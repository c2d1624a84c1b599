"""The step under XLA, which here compiles for the CPU."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.load import load_config
from hvbench.data.pass_shape import PassShape
from hvbench.data.token_pairs import pad_sentences
from hvbench.kernels.xla import XlaKernels
from hvbench.optim.rules import RULES
from hvbench.training.exchange.buckets import parted
from hvbench.training.statistics import RunningStatistics
from hvbench.workloads import build_workload
from tests.support.graphs import count_clusters, handed_over, ops_outside_clusters
from tests.support.stepper import Stepper
from tests.support.toy_data import MICRO_TRANSFORMER

pytestmark = pytest.mark.usefixtures("horovod_alone")

ARITHMETIC = {"MatMul", "BatchMatMulV2", "Conv2D", "Conv2DBackpropFilter", "FusedBatchNormV3", "Relu", "LogSoftmax"}


@pytest.mark.parametrize(
    ("preset", "settings", "clusters"),
    [
        # The stem, 8 blocks and the head, forward and backward.
        ("cifar-resnet18", {"model.width": 2}, 20),
        ("mnist-mlp", {}, 4),
        ("deep-mnist", {}, 4),
        # Of each stack the embedding, the layer and the norm, forward and backward; and the loss with its gradient.
        ("transformer-tiny", MICRO_TRANSFORMER, 13),
    ],
)
def test_every_layer_is_in_a_cluster(preset, settings, clusters):
    graph = Stepper(load_config(preset, settings | {"batch.size": 2}), "xla").pass_graph
    assert count_clusters(graph) == clusters
    assert ops_outside_clusters(graph) & ARITHMETIC == set()


def test_forward_clusters_hand_over_nothing_that_is_needed_only_for_its_shape():
    config = load_config("transformer-base", {"model.layers": 1, "model.vocabulary_size": 128, "batch.size": 2})
    shape = PassShape(sentences=16, length=56, source_rows=480, target_rows=480)
    stepper = Stepper(config, "xla", "bfloat16", shape=shape)
    fixed = handed_over(stepper.pass_graph)
    assert [value.tensor.name for value in fixed if value.only_for_its_shape] == []
    handed_bytes = sum(value.tensor.shape.num_elements() * value.tensor.dtype.size for value in fixed)
    assert handed_bytes < 100e6

    for_any_shape = stepper.functions._compute_for(stepper.state.workload.input_spec)
    assert [value for value in handed_over(for_any_shape) if value.only_for_its_shape]


def test_a_batch_that_exceeds_the_shape_is_trained_on_whole():
    """The passes are made as for XLA and computed by the stock kernels, which saves compiling."""
    config = load_config("transformer-tiny", MICRO_TRANSFORMER | {"batch.size": 12, "model.dropout": 0})
    whole = Stepper(config, "stock")
    padded = Stepper(config, "stock", shape=PassShape(sentences=5, length=40, source_rows=64, target_rows=56))

    def assert_same_gradient():
        loss, sums = padded.compute()
        expected_loss, expected_sums = whole.compute()
        assert loss == pytest.approx(expected_loss, rel=1e-5)
        gradients = parted(padded.functions._buckets, sums)
        for name, expected in parted(whole.functions._buckets, expected_sums).items():
            assert gradients[name].numpy() == pytest.approx(expected.numpy(), abs=1e-5), name

    assert len(padded.padding.passes(padded.inputs.passes[0])) > 2
    assert_same_gradient()
    assert len(padded.functions.graphs_run) == 1

    # Only a submission can make a sentence that is longer than any in the data.
    sentences = pad_sentences([np.arange(10, 100), [7, 8]], max_length=200)
    longer = dataclasses.replace(padded.inputs, passes=[{"source": sentences, "target": sentences[::-1]}])
    padded.inputs = longer
    whole.inputs = longer
    assert_same_gradient()
    assert len(padded.functions.graphs_run) == 2


@pytest.mark.launch
@pytest.mark.parametrize("rule", RULES)
def test_a_compiled_update_equals_the_stock_one_and_spares_a_snapshot(rule):
    settings = {"optimizer.name": rule, "optimizer.clip_norm": 0.5, "model.hidden": 4, "batch.size": 2}
    if rule == "shampoo":  # With little damping, the roots of so few gradients would magnify rounding.
        settings |= {"optimizer.block_size": 32, "optimizer.graft_steps": 1, "optimizer.damping": 0.01}
    config = load_config("mnist-mlp", settings | {"exchange.compression": "fp16"})
    ends = {}
    for kernels in ("stock", "xla"):
        stepper = Stepper(config, kernels)
        snapshot = stepper.state.snapshot()
        first = {name: np.array(values) for name, values in snapshot.values.items()}
        (bucket,) = stepper.functions._buckets
        dice = np.random.RandomState(0)
        for factor in (1e4, np.inf, 1.0, 1e3):
            gradient = dice.normal(size=bucket.size).astype("f4")
            if stepper.state.rule.takes_second_gradient:
                stepper.functions.ascend([tf.constant(gradient[::-1])])
            stepper.functions.update([tf.constant(gradient * factor)], 0.01)
        ends[kernels] = {name: variable.numpy() for name, variable in stepper.state.variables().items()}
        assert all(np.array_equal(snapshot.values[name], values) for name, values in first.items())
    for name, expected in ends["stock"].items():
        assert np.linalg.norm(ends["xla"][name] - expected) <= 1e-4 * np.linalg.norm(expected), name


def test_the_update_counts_as_compiled_in_the_first_step_that_is_not_skipped():
    stepper = Stepper(load_config("mnist-mlp", {"model.hidden": 4, "batch.size": 2}), "xla", "float16")
    graphs_run = []
    for factor in (np.inf, np.inf, 0.0, 0.0):
        stepper.step(factor)
        graphs_run.append(len(stepper.functions.graphs_run))
    assert graphs_run == [1, 1, 2, 2]


def test_running_statistics_move_in_one_cluster():
    workload = build_workload(load_config("cifar-resnet18", {"model.width": 1}), "float32", XlaKernels())
    workload.measured = {name: running + 10 for name, running in workload.statistics.items()}
    statistics = RunningStatistics(workload)
    statistics.add(tf.constant(4.0))
    statistics.update_means(counts=True)
    assert count_clusters(statistics._update) == 1
    assert workload.statistics["stem/batch_norm/variance"].numpy() == pytest.approx([2])
