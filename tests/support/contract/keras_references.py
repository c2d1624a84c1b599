"""What one process makes of the whole batches, without Horovod."""

import numpy as np
import tensorflow as tf

from tests.support.contract.case import RANKS
from tests.support.contract.keras_recipe import (
    RATE,
    STEPS,
    Recipe,
    batches,
    dataset,
    make_model,
    make_optimizer,
    squared_error,
    take_step,
    weights_of,
    with_loss_scaling,
)


def one_process_loop(epochs=1, **options):
    recipe = Recipe(**options)
    model = make_model(recipe, seed=0)
    optimizer = make_optimizer(recipe)
    for inputs, targets in batches(recipe) * epochs:
        take_step(model, optimizer, inputs, targets, loss_factor=recipe.loss_factor)
    return weights_of(model)


def one_process_twice(**options):
    return one_process_loop(epochs=2, **options)


def one_process_fit(**options):
    """For what only `fit` does: it scales the loss, and ends by taking over the weights' moving average."""
    recipe = Recipe(**options)
    model = make_model(recipe, seed=0)
    optimizer = make_optimizer(recipe)
    if recipe.loss_scaling:
        optimizer = with_loss_scaling(recipe, optimizer)
    model.compile(optimizer, "mse", run_eagerly=True)
    model.fit(dataset(batches(recipe)), shuffle=False, verbose=0)
    return weights_of(model)


def one_process_with_changing_rate(**options):
    """An epoch of warm-up and one at a tenth of the rate, by SGD whose velocity is free of the rate."""
    recipe = Recipe(**options)
    model = make_model(recipe, seed=0)
    warm_up = [RATE / RANKS * (1 + (RANKS - 1) * (step + 1) / STEPS) for step in range(STEPS)]
    rates = warm_up + [RATE / 10] * STEPS
    velocities = [0.0] * len(model.trainable_variables)
    losses = []
    for rate, (inputs, targets) in zip(rates, batches(recipe) * 2, strict=True):
        with tf.GradientTape() as tape:
            losses.append(squared_error(model, inputs, targets))
        gradients = tape.gradient(losses[-1], model.trainable_variables)
        for place, variable in enumerate(model.trainable_variables):
            velocities[place] = 0.9 * velocities[place] + gradients[place]
            variable.assign_sub(rate * velocities[place])
    epoch_losses = np.reshape(losses, (2, STEPS)).mean(axis=1)
    return [*weights_of(model), epoch_losses, np.array([RATE, RATE / 10])]


def one_process_with_a_head_for_each_rank(**options):
    """Returns the shared layer's weights."""
    recipe = Recipe(**options)
    models = [make_model(recipe, seed=rank) for rank in range(RANKS)]
    shared = models[0].layers[1]
    heads = [model.layers[2] for model in models]
    variables = [variable for layer in [shared, *heads] for variable in layer.trainable_variables]
    optimizer = make_optimizer(recipe)
    for step in range(STEPS):
        with tf.GradientTape() as tape:
            loss = 0.0
            for rank, head in enumerate(heads):
                inputs, targets = batches(recipe, rank)[step]
                loss += tf.reduce_mean(tf.square(head(shared(inputs)) - targets)) / RANKS
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
    return weights_of(shared)


def one_process_with_missing_gradients(**options):
    """The first variable's slope is 2 on one rank of two, the second's is 1 on both, and the third has none."""
    return [np.array([-RATE * 2 / RANKS, -RATE, 0.0])]
