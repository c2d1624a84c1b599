"""A traced function takes its arguments as TensorFlow's own call would."""

import numpy as np
import pytest
import tensorflow as tf

from hvbench.kernels.factors import Vectors
from hvbench.training.graphs import traced

SCALAR = tf.TensorSpec([])


def test_nested_arguments_reach_their_places_in_any_order_of_keys():
    offset = tf.Variable(1000.0)

    def digits(named, fields):
        return 100 * named["b"] + 10 * named["a"] + fields.values + offset

    graph = traced(digits, {"b": SCALAR, "a": SCALAR}, Vectors(SCALAR, SCALAR, SCALAR))
    assert float(graph({"a": 2.0, "b": np.float32(1)}, Vectors(8.0, 9.0, tf.constant(3.0)))) == 1123


@pytest.mark.parametrize("arguments", [[tf.zeros([3])], [tf.zeros([2], tf.int32)], [], [tf.zeros([2])] * 2])
def test_another_shape_type_or_count_is_refused(arguments):
    with pytest.raises(ValueError, match=r"incompatible|conversion|argument 2"):
        traced(tf.reduce_sum, tf.TensorSpec([2]))(*arguments)
