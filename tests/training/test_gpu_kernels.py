"""Every op that a GPU job runs has a GPU kernel for its types. TensorFlow lists those without any GPU."""

import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.load import load_config, preset_names
from hvbench.config.networks import NetworkConfig
from hvbench.errors import UserError
from hvbench.optim.rules import RULES
from hvbench.recording.rank_group import Device
from hvbench.training.auto_settings import choose
from hvbench.training.graphs import Traced, traced
from hvbench.training.replicas import checksum
from hvbench.workloads import build_workload
from hvbench.workloads.transformer.translator import Translator
from tests.support.graphs import count_clusters, gpu_kernels_for, nodes_of, ops_outside_clusters, without_gpu_kernel
from tests.support.kernels import KERNELS
from tests.support.stepper import Stepper
from tests.support.toy_data import MICRO_TRANSFORMER

pytestmark = pytest.mark.usefixtures("horovod_alone")

SPARSE_PRESETS = [name for name in preset_names() if isinstance(load_config(name).model, NetworkConfig)]
GPU_PRESETS = [name for name in preset_names() if name not in SPARSE_PRESETS]
ONE_OF_EACH_MODEL = {load_config(name).model.name: name for name in GPU_PRESETS}.values()
# Widths and the number of equal layers change neither the ops nor their types.
SHRUNK = {
    "transformer": MICRO_TRANSFORMER,
    "resnet18": {"model.width": 2},
    "small_cnn": {"model.side": 28},
}
# Those that only call, branch or pass a value on.
PLUMBING = {"Placeholder", "Identity", "NoOp", "PartitionedCall", "StatefulPartitionedCall", "If", "IsFinite"}


def shrunk(preset, settings=None):
    model = load_config(preset).model.name
    return load_config(preset, SHRUNK.get(model, {}) | {"batch.size": 2} | (settings or {}))


def missing_in_training(stepper):
    return set().union(*map(without_gpu_kernel, [stepper.pass_graph, *stepper.update_graphs]))


def test_an_op_without_a_gpu_kernel_is_found():
    def text(values):
        return tf.strings.as_string(values)

    spec = tf.TensorSpec([3])
    assert without_gpu_kernel(traced(text, spec)) == {"AsString float32"}
    assert without_gpu_kernel(traced(lambda x: KERNELS["xla"]().stage(text, x), spec)) >= {"AsString float32"}
    assert without_gpu_kernel(traced(tf.linalg.det, tf.TensorSpec([3, 3], tf.float16))) == {"MatrixDeterminant float16"}


@pytest.mark.launch
@pytest.mark.parametrize("preset", GPU_PRESETS)
def test_every_preset_as_a_new_gpu_trains_it(preset):
    assert missing_in_training(Stepper(shrunk(preset), "xla", "bfloat16")) == set()


@pytest.mark.launch
@pytest.mark.parametrize("preset", ONE_OF_EACH_MODEL)
@pytest.mark.parametrize(("kernels", "precision"), [("xla", "float16"), ("stock", "float16"), ("stock", "bfloat16")])
def test_every_model_with_the_other_choices(preset, kernels, precision):
    # The rules have a test of their own, and this one is the quickest to trace.
    settings = {"optimizer.name": "sgd", "schedule.learning_rate": 0.1, "model.dropout": 0.1}
    if load_config(preset).is_text:
        settings["model.attention_dropout"] = 0.1
    assert missing_in_training(Stepper(shrunk(preset, settings), kernels, precision)) == set()


@pytest.mark.launch
@pytest.mark.parametrize("preset", ONE_OF_EACH_MODEL)
def test_scoring_and_beam_search_are_one_graph_for_all_shapes_which_xla_leaves_alone(preset):
    config = shrunk(preset)
    for precision in ("bfloat16", "float16"):
        workload = build_workload(config, precision, KERNELS["xla"]())
        graphs = [traced(workload.score_terms, workload.input_spec)]
        if config.is_text:
            translator = Translator(workload, vocabulary=range(100), config=config.eval)
            graphs.append(traced(translator.search, tf.TensorSpec([None, None], tf.int32)))
        for graph in graphs:
            assert without_gpu_kernel(graph) == set()
            assert count_clusters(graph) == 0


@pytest.mark.parametrize("rule", RULES)
def test_every_update_rule_and_under_xla_all_of_it_is_compiled(rule):
    config = shrunk("mnist-mlp", {"optimizer.name": rule, "optimizer.clip_norm": 1.0, "model.hidden": 8})
    for graph in Stepper(config, "stock", "float16").update_graphs:
        assert without_gpu_kernel(graph) == set()
    for graph in Stepper(config, "xla", "float16").update_graphs:
        assert without_gpu_kernel(graph) == set()
        assert ops_outside_clusters(graph) <= PLUMBING


@pytest.mark.parametrize("preset", SPARSE_PRESETS)
def test_sparse_presets_say_that_they_are_for_cpus(preset):
    with pytest.raises(UserError, match=r"runs only on the compiled CPU kernels\. Use --set device=cpu"):
        choose(load_config(preset), [Device("gpu", 1, compute_capability=(9, 0))])


@pytest.mark.parametrize("shape", [(4, 6), (3, 5)])
def test_a_weights_checksum_is_made_on_the_gpu_and_notices_any_bit(shape):
    values = np.random.RandomState(0).normal(size=shape).astype("f4")
    graph = traced(checksum, tf.TensorSpec(shape))
    (summing,) = (node for node in nodes_of(graph) if node.op == "Sum")
    assert [kernel for kernel in gpu_kernels_for(summing) if "input" not in kernel.host_memory_arg]
    assert without_gpu_kernel(graph) == set()
    sums = {int(checksum(tf.Variable(values)))}
    for place in (0, 1, -1):
        changed = values.copy()
        changed.view(np.uint32).flat[place] ^= 1 << (place % 32)
        sums.add(int(checksum(tf.Variable(changed))))
    assert len(sums) == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"exchange.compression": "power_sgd"},
        {"exchange.every_steps": 2},
        {"exchange.every_steps": 2, "exchange.compression": "fp16"},
    ],
    ids=str,
)
def test_the_inexact_exchanges_have_gpu_kernels(settings):
    stepper = Stepper(load_config("mnist-mlp", {"batch.size": 2} | settings), "xla")
    parts = [*vars(stepper.functions.exchange).values(), *vars(stepper.state.exchange_memory).values()]
    graphs = [part for part in parts if isinstance(part, Traced)]
    assert len(graphs) >= 5
    lacking = set().union(*map(without_gpu_kernel, graphs))
    # Horovod has its own GPU kernels only where it was built with CUDA.
    assert {op for op in lacking if "Horovod" not in str(op)} == set()
