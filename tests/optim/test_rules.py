import keras
import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.load import load_config
from hvbench.optim.rules import RULES
from tests.support.kernels import KERNELS

PEERS = {"sgd": lambda: keras.optimizers.SGD(0.1), "adam": lambda: keras.optimizers.Adam(0.1, epsilon=1e-8)}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("kernels", ["stock", "compiled"])
def test_each_rule_agrees_with_keras(name, kernels):
    dice = np.random.RandomState(0)
    start = dice.normal(size=(3, 41)).astype("f4")
    ours, theirs, peer = tf.Variable(start), keras.Variable(start), PEERS[name]()
    rule = RULES[name](load_config("deep-mnist", {"optimizer.name": name}).optimizer, {"w": ours}, KERNELS[kernels]())
    for gradient in dice.normal(size=(5, 3, 41)).astype("f4"):
        rule.apply({"w": tf.constant(gradient)}, tf.constant(0.1))
        peer.apply([tf.constant(gradient)], [theirs])
    assert ours.numpy() == pytest.approx(theirs.numpy(), abs=1e-5)
