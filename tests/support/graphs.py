"""What a traced graph is made of: its ops, its XLA clusters, and the kernels that a GPU would need for it."""

import collections
import functools
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

_SHAPE_OPS = {"Shape", "ShapeN", "Size", "Rank"}


@dataclass(frozen=True)
class Node:
    definition: tf.compat.v1.NodeDef
    in_cluster: bool
    starts_cluster: bool

    @property
    def op(self):
        return self.definition.op


def nodes_of(function):
    """Those of a concrete function, and of all functions that it calls."""
    graph = function.graph.as_graph_def()
    library = _functions_of(graph)

    def walk(definitions, in_cluster):
        for definition in definitions:
            called = [library[value.func.name] for value in definition.attr.values() if value.func.name]
            compiled = [callee for callee in called if _is_cluster(callee)]
            yield Node(definition, in_cluster, bool(compiled) and not in_cluster)
            for callee in called:
                yield from walk(callee.node_def, in_cluster or _is_cluster(callee))

    return list(walk(graph.node, in_cluster=False))


def _functions_of(graph):
    return {definition.signature.name: definition for definition in graph.library.function}


def _is_cluster(definition):
    return "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b


def count_clusters(function):
    return sum(node.starts_cluster for node in nodes_of(function))


def ops_outside_clusters(function):
    return {node.op for node in nodes_of(function) if not node.in_cluster}


@dataclass(frozen=True)
class HandedOver:
    tensor: tf.Tensor
    only_for_its_shape: bool


def handed_over(function):
    """What the forward clusters of a training pass give to the backward ones."""
    library = _functions_of(function.graph.as_graph_def())
    calls = [op for op in function.graph.get_operations() if op.type.endswith("PartitionedCall")]
    forward = [op for op in calls if op.get_attr("f").name.startswith("__forward_")]
    found = []
    for call in calls:
        callee = library[call.get_attr("f").name]
        if "__backward_" not in callee.signature.name:
            continue
        for tensor, argument in zip(call.inputs, callee.signature.input_arg, strict=True):
            if tensor.op in forward:
                readers = {node.op for node in callee.node_def if argument.name in node.input}
                found.append(HandedOver(tensor, readers <= _SHAPE_OPS))
    return found


@functools.cache
def _registered_kernels():
    """By (op, device type). The usual wheel has the GPU's without any GPU, and XLA's once it has compiled something."""
    tf.function(tf.negative, jit_compile=True)(tf.constant(1.0))
    by_op = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        by_op[kernel.op, kernel.device_type].append(kernel)
    return by_op


def _types_of(node, name):
    if name in node.definition.attr:
        value = node.definition.attr[name]
    else:
        (value,) = (attr.default_value for attr in op_def_registry.get(node.op).attr if attr.name == name)
    return [value.type] if value.type else list(value.list.type)


def _fits(kernel, node):
    for constraint in kernel.constraint:
        allowed = constraint.allowed_values.list.type
        if allowed and not set(_types_of(node, constraint.name)) <= set(allowed):
            return False
    return True


def gpu_kernels_for(node):
    devices = ["XLA_GPU_JIT"] if node.in_cluster else ["GPU", "DEFAULT"]
    return [kernel for device in devices for kernel in _registered_kernels()[node.op, device] if _fits(kernel, node)]


def without_gpu_kernel(function):
    """Each such op with its types. Horovod's ops are left out, because only its NCCL build has them for GPUs."""
    missing = set()
    for node in nodes_of(function):
        if not node.op.startswith("Horovod") and not gpu_kernels_for(node):
            types = [tf.as_dtype(value.type).name for value in node.definition.attr.values() if value.type]
            missing.add(" ".join([node.op, *sorted(types)]))
    return missing
