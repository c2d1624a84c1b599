"""The model, data and optimizer of a Keras case. Ranks and the one-process reference build them from one recipe."""

import dataclasses

import numpy as np
import tensorflow as tf

from tests.support.contract.case import RANKS

STEPS = 4
WHOLE_BATCH = 8
FEATURES = 4
RATE = 0.05


@dataclasses.dataclass(frozen=True)
class Recipe:
    front_end: str = "horovod.tensorflow.keras"
    model: str = "dense"
    """One of dense, unbuilt, embedding, normalized and custom_step."""
    policy: str = "float32"
    optimizer: str = "SGD"
    legacy: bool = False
    """Whether the optimizer is one of tf_keras's legacy ones."""
    settings: dict = dataclasses.field(default_factory=dict)
    """Arguments of the optimizer."""
    horovod: dict = dataclasses.field(default_factory=dict)
    """Arguments of the distributed optimizer or tape. `op` and `compression` are given by name."""
    compile: dict = dataclasses.field(default_factory=dict)
    loss_scaling: str | None = None
    """Where a LossScaleOptimizer is: inside or outside the distributed optimizer."""
    overflows: bool = False
    """Whether the last rank's gradients are infinite in the second step."""
    first_rank_examples: int = WHOLE_BATCH // RANKS
    loss_factor: float = 1.0
    """What the reference multiplies its loss by, where Horovod is asked for a sum."""
    eager: bool = False
    suffix: str = ".keras"

    @property
    def keras(self):
        if self.front_end == "horovod.keras":
            import keras

            return keras
        return tf.keras


def batches(recipe, rank=None):
    """Pairs of inputs and targets: a rank's part of each step in each of its passes, or else the whole steps."""
    random = np.random.default_rng(0)
    shape = (STEPS, WHOLE_BATCH, FEATURES)
    inputs = random.integers(6, size=shape) if recipe.model == "embedding" else random.normal(size=shape)
    targets = random.normal(size=(STEPS, WHOLE_BATCH, 1))
    if recipe.overflows:
        targets[1, -1] = np.inf
    inputs = inputs.astype(np.float32)
    targets = targets.astype(np.float32)
    if rank is None:
        return list(zip(inputs, targets, strict=True))

    examples = np.split(np.arange(WHOLE_BATCH), [recipe.first_rank_examples])[rank]
    passes = np.split(examples, recipe.horovod.get("backward_passes_per_step", 1))
    return [(inputs[step, chosen], targets[step, chosen]) for step in range(STEPS) for chosen in passes]


def dataset(pairs):
    inputs, targets = zip(*pairs, strict=True)
    return tf.data.Dataset.from_tensor_slices((np.stack(inputs), np.stack(targets)))


def make_model(recipe, seed, normalization=None):
    keras = recipe.keras

    def dense(units, **arguments):
        initializer = keras.initializers.RandomNormal(stddev=0.5, seed=10 * seed + units)
        return keras.layers.Dense(units, kernel_initializer=initializer, dtype=recipe.policy, **arguments)

    layers = [dense(3, activation="tanh"), dense(1)]
    if recipe.model == "unbuilt":
        return keras.Sequential(layers)
    if recipe.model == "embedding":
        initializer = keras.initializers.RandomNormal(stddev=0.5, seed=seed)
        layers = [keras.layers.Embedding(8, 2, embeddings_initializer=initializer), keras.layers.Flatten(), *layers]
    if recipe.model == "normalized":
        normalization = normalization or keras.layers.BatchNormalization
        layers = [dense(2), normalization(momentum=0.5), layers[0], normalization(momentum=0.5), layers[1]]

    inputs = keras.Input((FEATURES,))
    outputs = inputs
    for layer in layers:
        outputs = layer(outputs)
    model_class = _with_custom_step(keras) if recipe.model == "custom_step" else keras.Model
    keras.mixed_precision.set_global_policy(recipe.policy)  # The model's own policy decides on loss scaling.
    try:
        return model_class(inputs, outputs)
    finally:
        keras.mixed_precision.set_global_policy("float32")


def _with_custom_step(keras):
    class CustomStep(keras.Model):
        def train_step(self, data):
            return {"loss": take_step(self, self.optimizer, *data)}

    return CustomStep


def squared_error(model, inputs, targets):
    return tf.reduce_mean(tf.square(tf.cast(model(inputs, training=True), tf.float32) - targets))


def take_step(model, optimizer, inputs, targets, distribute_tape=None, loss_factor=1.0):
    with tf.GradientTape() as tape:
        loss = loss_factor * squared_error(model, inputs, targets)
    if distribute_tape is not None:
        tape = distribute_tape(tape)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


def make_optimizer(recipe):
    """SGD with momentum, unless the recipe names another: Adam would hide a gradient that is off by a factor."""
    family = recipe.keras.optimizers.legacy if recipe.legacy else recipe.keras.optimizers
    defaults = {"momentum": 0.9} if recipe.optimizer == "SGD" else {}
    return getattr(family, recipe.optimizer)(learning_rate=RATE, **defaults, **recipe.settings)


def with_loss_scaling(recipe, optimizer):
    return recipe.keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=64.0, dynamic_growth_steps=2)


def weights_of(model):
    return [np.array(weight, np.float64) for weight in model.get_weights()]
