"""Gradients leave the backward pass in buckets, each as soon as it is complete."""

import uuid

import tensorflow as tf

Gradients = dict[str, tf.Tensor]

# On a CPU, each bucket that leaves early takes one of Horovod's cycles, so they must be few.
_USUAL_COUNT = 12
_USUAL_LEAST_VALUES = 500_000


class Bucket:
    """Several gradients as one vector, handed from inside a running graph to any thread."""

    def __init__(self, shapes: dict[str, tf.TensorShape]) -> None:
        # The largest first: they stay aligned, and TensorFlow can then take them out again with no copy.
        by_size = sorted(shapes, key=lambda name: (-shapes[name].num_elements(), name))
        self.shapes = {name: shapes[name] for name in by_size}
        self.size = sum(shape.num_elements() for shape in self.shapes.values())
        self._area = uuid.uuid4().hex

    def joined(self, gradients: Gradients) -> tf.Tensor:
        if not self.shapes:
            return tf.zeros([0])
        return tf.concat([tf.reshape(gradients[name], [-1]) for name in self.shapes], axis=0)

    def parted(self, vector: tf.Tensor) -> Gradients:
        """Undoes `joined`."""
        gradients = {}
        start = 0
        for name, shape in self.shapes.items():
            stop = start + shape.num_elements()
            gradients[name] = tf.reshape(vector[start:stop], shape)
            start = stop
        return gradients

    def put(self, vector: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.Stage(values=[vector], shared_name=self._area)

    def take(self) -> tf.Tensor:
        """Waits for the next vector that a graph has `put`."""
        return tf.raw_ops.Unstage(dtypes=[tf.float32], shared_name=self._area)[0]


def parted(buckets: list[Bucket], vectors: list[tf.Tensor]) -> Gradients:
    """Cuts the buckets' vectors into each weight's gradient."""
    gradients: Gradients = {}
    for bucket, vector in zip(buckets, vectors, strict=True):
        gradients |= bucket.parted(vector)
    return gradients


def into_buckets(gradients: Gradients, count: int | None) -> list[Bucket]:
    """About `count` buckets, in the order in which the graph will fill them. Call it while tracing."""
    places = _places_in_the_graph(gradients)
    in_order = sorted(gradients.items(), key=lambda item: places[item[0]])
    groups = sorted(_grouped(in_order, count), key=lambda group: max(places[name] for name in group))
    return [Bucket({name: gradient.shape for name, gradient in group.items()}) for group in groups]


def hand_over(gradients: Gradients, buckets: list[Bucket]) -> None:
    """Makes the graph fill each bucket as soon as it can. Call it while tracing."""
    operations = tf.compat.v1.get_default_graph().get_operations()
    places = _places_in_the_graph(gradients)
    ends = [max(places[name] for name in bucket.shapes) + 1 for bucket in buckets]
    next_ends = [*ends[1:], ends[-1]]
    for bucket, end, next_end in zip(buckets, ends, next_ends, strict=True):
        handed_over = bucket.put(bucket.joined(gradients))
        # Left to itself, TensorFlow runs down the layers first and computes the weights' gradients last.
        for later in operations[end:next_end]:
            if later.inputs:
                later._add_control_input(handed_over)


def _places_in_the_graph(gradients: Gradients) -> dict[str, int]:
    """How many operations were made before each gradient's."""
    operations = tf.compat.v1.get_default_graph().get_operations()
    places = {operation: number for number, operation in enumerate(operations)}
    return {name: places[gradient.op] for name, gradient in gradients.items()}


def _grouped(gradients: list[tuple[str, tf.Tensor]], count: int | None) -> list[Gradients]:
    """Puts neighbouring gradients together until a group has enough values for a bucket."""
    total = sum(gradient.shape.num_elements() for _, gradient in gradients)
    enough = total / count if count else max(total / _USUAL_COUNT, _USUAL_LEAST_VALUES)
    groups: list[Gradients] = []
    small: Gradients = {}
    for name, gradient in gradients:
        if gradient.shape.num_elements() >= enough:  # Alone, it needs no copy.
            groups.append({name: gradient})
            continue
        small[name] = gradient
        if sum(member.shape.num_elements() for member in small.values()) >= enough:
            groups.append(small)
            small = {}
    if small:
        groups.append(small)
    return groups
