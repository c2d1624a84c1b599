import keras
import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.load import documented_keys, load_config
from hvbench.optim import shampoo
from hvbench.optim.base import Ranks
from hvbench.optim.rules import RULES
from tests.support import plain_rules
from tests.support.kernels import KERNELS
from tests.support.plain_rules import B1, B2, DECAY, SHAMPOO

RATES = [0.02, 0.05, 0.1, 0.1, 0.08, 0.05, 0.03, 0.01]
KERAS = {
    "sgd": keras.optimizers.SGD,
    "adam": lambda rate: keras.optimizers.Adam(rate, B1, B2, epsilon=1e-8),
    "lamb": lambda rate: keras.optimizers.Lamb(rate, B1, B2, epsilon=1e-8),
}
TORCH = {
    "adamw": lambda optim, w: optim.AdamW(w, betas=(B1, B2), weight_decay=DECAY),
    "heavy_ball": lambda optim, w: optim.SGD(w, momentum=B1, weight_decay=DECAY),
    "nesterov": lambda optim, w: optim.SGD(w, momentum=B1, weight_decay=DECAY, nesterov=True),
    "muon": lambda optim, w: optim.Muon(w, momentum=B1, weight_decay=DECAY),
}


def made(name, weights, kernels="stock", **changes):
    given = {"beta1": B1, "beta2": B2, "weight_decay": DECAY} | SHAMPOO | changes
    own = {key: given[short] for key, rule, _ in documented_keys() if rule == name and (short := key[10:]) in given}
    return RULES[name](load_config("deep-mnist", {"optimizer.name": name} | own).optimizer, weights, KERNELS[kernels]())


def drawn(shape):
    dice = np.random.RandomState(0)
    return dice.normal(size=shape).astype("f4"), dice.normal(size=(len(RATES), *shape)).astype("f4")


def ours(name, shape, kernels="stock", **changes):
    start, gradients = drawn(shape)
    rule = made(name, {"w": (weight := tf.Variable(start))}, kernels, **changes)
    apply = tf.function(rule.apply, autograph=False)
    for gradient, rate in zip(gradients, RATES, strict=True):
        apply({"w": tf.constant(gradient)}, tf.constant(rate))
        rule.after_update(Ranks())
    return weight.numpy()


@pytest.mark.parametrize("name", [name for name in RULES if name not in ("sgd", "adam", "lazy_adam", "sam")])
@pytest.mark.parametrize("shape", [(7,), (5, 11), (11, 3), (2, 2, 3, 6)], ids=str)
def test_each_rule_agrees_with_its_formula(name, shape):
    *_, expected = getattr(plain_rules, name)(*(values.astype("f8") for values in drawn(shape)), RATES)
    assert ours(name, shape) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("name", KERAS)
@pytest.mark.parametrize("kernels", ["stock", "compiled"])
def test_rules_agree_with_keras(name, kernels):
    start, gradients = drawn((3, 41))
    theirs, peer = keras.Variable(start), KERAS[name](0.1)
    for gradient, peer.learning_rate in zip(gradients, RATES, strict=True):
        peer.apply([tf.constant(gradient)], [theirs])
    assert ours(name, (3, 41), kernels, weight_decay=0) == pytest.approx(theirs.numpy(), abs=1e-5)


@pytest.mark.parametrize("kernels", ["stock", "compiled"])
def test_lazy_adam_agrees_with_pytorchs_sparse_adam(kernels):
    torch = pytest.importorskip("torch")
    start, gradients = drawn((3, 41))
    theirs, rule = torch.tensor(start, requires_grad=True), made("lazy_adam", {"w": tf.Variable(start)}, kernels)
    peer = torch.optim.SparseAdam([theirs], betas=(B1, B2))
    for gradient, peer.param_groups[0]["lr"] in zip(gradients * (np.abs(gradients) > 0.7), RATES, strict=True):
        rule.apply({"w": tf.constant(gradient)}, tf.constant(peer.param_groups[0]["lr"]))
        theirs.grad = torch.tensor(gradient).to_sparse()
        peer.step()
    assert rule.weights["w"].numpy() == pytest.approx(theirs.detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("name", TORCH)
def test_rules_agree_with_pytorch(name):
    """Its matrices are outputs by inputs, and its Muon iterates in bfloat16."""
    torch = pytest.importorskip("torch")
    start, gradients = drawn((5, 11))
    peer = TORCH[name](torch.optim, [theirs := torch.tensor(start.T.copy(), requires_grad=True)])
    for gradient, peer.param_groups[0]["lr"] in zip(gradients, RATES, strict=True):
        theirs.grad = torch.tensor(gradient.T.copy())
        peer.step()
    assert ours(name, (5, 11)) == pytest.approx(theirs.detach().numpy().T, abs=5e-3 if name == "muon" else 1e-5)


def test_sam_gives_adamw_the_gradient_from_uphill():
    start, centres = drawn((3, 4))
    rule, gradients, expected = made("sam", {"w": (weight := tf.Variable(start))}, rho=0.5), [], start.astype("f8")
    for centre, rate in zip(centres, RATES, strict=True):
        rule.ascend({"w": (weight - centre) ** 3})
        second = (weight - centre) ** 3
        rule.descend()
        rule.apply({"w": second}, tf.constant(rate))
        first = (expected - centre) ** 3
        gradients.append((expected + 0.5 * first / np.linalg.norm(first) - centre) ** 3)
        *_, expected = plain_rules.adamw(start.astype("f8"), gradients, RATES[: len(gradients)])
    assert weight.numpy() == pytest.approx(expected, abs=2e-5)


def test_shampoo_really_preconditions():
    """On a bowl whose steep and flat directions lie across the axes, where RMSProp cannot help."""
    dice = np.random.RandomState(0)
    turn = np.linalg.qr(dice.normal(size=(16, 16)))[0]
    curvature, start = (turn * np.geomspace(1, 1e4, 16) @ turn.T).astype("f4"), dice.normal(size=(16, 8)).astype("f4")

    def distance_left(graft_steps):
        settings = {"graft_steps": graft_steps, "block_size": 16, "weight_decay": 0, "damping": 1e-10}
        rule = made("shampoo", {"w": (weight := tf.Variable(start))}, **settings)
        apply = tf.function(rule.apply, autograph=False)
        for rate in np.linspace(0.05, 0, 150, dtype="f4"):
            apply({"w": curvature @ weight}, tf.constant(rate))
            rule.after_update(Ranks())
        return np.linalg.norm(weight)

    assert distance_left(graft_steps=5) < distance_left(graft_steps=1000) / 5


def test_shampoos_roots_are_shared_out_evenly_and_add_up(monkeypatch):
    def roots_of(ranks):
        start, gradients = drawn((11, 8))
        rule = made("shampoo", {"w": tf.Variable(start)}, graft_steps=1)
        rule.apply({"w": tf.constant(gradients[0])}, tf.constant(0.1))
        calls.append(0)
        rule.after_update(ranks)
        return np.concatenate([rule.state[f"{side}_root/w"].numpy().ravel() for side in ("left", "right")])

    def counted(*arguments, real=shampoo.inverse_root):
        calls[-1] += 1
        return real(*arguments)

    calls = []
    monkeypatch.setattr(shampoo, "inverse_root", counted)
    assert np.array_equal(roots_of(Ranks()), sum(roots_of(Ranks(rank, 4)) for rank in range(4)))
    assert calls == [12, 3, 3, 3, 3]


@pytest.mark.parametrize("name", RULES)
def test_a_weight_without_a_gradient_stays_finite_and_in_place(name):
    weights = {"matrix": tf.Variable(tf.ones([3, 5])), "zeros": tf.Variable(tf.zeros([4])), "one": tf.Variable([1.0])}
    rule = made(name, weights, weight_decay=0)
    for rate in (0.0, 0.1, 0.1, 0.1, 0.1):
        rule.apply({key: tf.zeros_like(weight) for key, weight in weights.items()}, tf.constant(rate))
        rule.after_update(Ranks())
    assert [float(tf.reduce_sum(weight)) for weight in weights.values()] == [15, 0, 1]
