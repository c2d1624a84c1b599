"""Gradients leave the backward pass in buckets, each as soon as it is complete."""

import itertools
import uuid

import tensorflow as tf

Gradients = dict[str, tf.Tensor]

# On a CPU, each bucket that leaves early waits for one of Horovod's cycles, so they must be few.
_USUAL_COUNT, _USUAL_LEAST_VALUES = 12, 500_000


class Bucket:
    """Several gradients as one vector, handed from inside a running graph to any thread."""

    def __init__(self, gradients: Gradients) -> None:
        # The largest first: they stay aligned, and TensorFlow can then take them out again with no copy.
        by_size = sorted(gradients, key=lambda name: (-gradients[name].shape.num_elements(), name))
        self.shapes = {name: gradients[name].shape for name in by_size}
        self.size = sum(shape.num_elements() for shape in self.shapes.values())
        self._area = uuid.uuid4().hex

    def joined(self, gradients: Gradients) -> tf.Tensor:
        return tf.concat([tf.reshape(gradients[name], [-1]) for name in self.shapes], axis=0)

    def parted(self, vector: tf.Tensor) -> Gradients:
        edges = itertools.pairwise(itertools.accumulate((s.num_elements() for s in self.shapes.values()), initial=0))
        places = zip(self.shapes.items(), edges, strict=True)
        return {name: tf.reshape(vector[start:stop], shape) for (name, shape), (start, stop) in places}

    def put(self, vector: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.Stage(values=[vector], shared_name=self._area)

    def take(self) -> tf.Tensor:
        """Waits until it is there."""
        return tf.raw_ops.Unstage(dtypes=[tf.float32], shared_name=self._area)[0]


def into_buckets(gradients: Gradients, count: int | None) -> list[Bucket]:
    """Call while tracing. About `count` buckets, in the order in which the graph will fill them."""
    operations = tf.compat.v1.get_default_graph().get_operations()
    place = {operation: number for number, operation in enumerate(operations)}

    def end_of(group: Gradients) -> int:
        return max(place[gradient.op] for gradient in group.values()) + 1

    groups = sorted(_grouped(sorted(gradients.items(), key=lambda item: place[item[1].op]), count), key=end_of)
    buckets, ends = list(map(Bucket, groups)), list(map(end_of, groups))
    for bucket, group, (start, stop) in zip(buckets, groups, itertools.pairwise([*ends, ends[-1]]), strict=True):
        handed_over = bucket.put(bucket.joined(group))
        # Left to itself, TensorFlow runs down the layers first and computes the weights' gradients last.
        for later in operations[start:stop]:
            if later.inputs:
                later._add_control_input(handed_over)
    return buckets


def _grouped(gradients: list[tuple[str, tf.Tensor]], count: int | None) -> list[Gradients]:
    total = sum(gradient.shape.num_elements() for _, gradient in gradients)
    enough = total / count if count else max(total / _USUAL_COUNT, _USUAL_LEAST_VALUES)
    groups: list[Gradients] = []
    small: Gradients = {}
    for name, gradient in gradients:
        if gradient.shape.num_elements() >= enough:  # Alone, it needs no copy.
            groups.append({name: gradient})
            continue
        small[name] = gradient
        if sum(own.shape.num_elements() for own in small.values()) >= enough:
            groups.append(small)
            small = {}
    return [*groups, small] if small else groups
