"""The ranks' programs for Keras 3 and tf_keras, written as Horovod's documentation writes them."""

import contextlib
import dataclasses
import functools
import importlib
import tempfile
from pathlib import Path
from unittest import mock

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from tests.support.contract.case import RANKS, Trained
from tests.support.contract.keras_recipe import (
    FEATURES,
    RATE,
    STEPS,
    WHOLE_BATCH,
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
from tests.support.contract.keras_references import (  # noqa: F401  (the cases find their references in this module)
    one_process_fit,
    one_process_loop,
    one_process_twice,
    one_process_with_a_head_for_each_rank,
    one_process_with_changing_rate,
    one_process_with_missing_gradients,
)


def _front_end(recipe):
    return importlib.import_module(recipe.front_end)


def _horovod_arguments(recipe, model):
    arguments = dict(recipe.horovod)
    if "op" in arguments:
        arguments["op"] = getattr(hvd, arguments["op"])
    if "compression" in arguments:
        arguments["compression"] = getattr(hvd.Compression, arguments["compression"])
    if arguments.get("groups") == "kernels":
        arguments["groups"] = [model.trainable_variables[::2]]
    return arguments


def _distributed_optimizer(recipe, model):
    optimizer = make_optimizer(recipe)
    if recipe.loss_scaling == "inside":
        optimizer = with_loss_scaling(recipe, optimizer)
    optimizer = _front_end(recipe).DistributedOptimizer(optimizer, **_horovod_arguments(recipe, model))
    if recipe.loss_scaling == "outside":
        optimizer = with_loss_scaling(recipe, optimizer)
    return optimizer


def _model_and_first_weights(recipe, rank):
    model = make_model(recipe, rank, hvd.SyncBatchNormalization)
    if recipe.model == "unbuilt":
        return model, weights_of(make_model(dataclasses.replace(recipe, model="dense"), rank))
    return model, weights_of(model)


def _compiled(recipe, rank):
    model, first = _model_and_first_weights(recipe, rank)
    model.compile(_distributed_optimizer(recipe, model), "mse", **recipe.compile)
    return model, first


def _fit(model, recipe, rank, callbacks=(), epochs=1):
    broadcast = _front_end(recipe).callbacks.BroadcastGlobalVariablesCallback(0)
    pairs = dataset(batches(recipe, rank))
    return model.fit(pairs, epochs=epochs, callbacks=[broadcast, *callbacks], shuffle=False, verbose=0)


def fit(rank, **options):
    recipe = Recipe(**options)
    model, first = _compiled(recipe, rank)
    _fit(model, recipe, rank)
    return Trained(first, weights_of(model))


def fit_where_keras_sees_a_gpu(rank, **options):
    recipe = Recipe(**options)
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    with mock.patch.object(tf.config, "list_physical_devices", return_value=[gpu]):
        model, first = _compiled(recipe, rank)
    _fit(model, recipe, rank)
    return Trained(first, weights_of(model))


def fit_with_changing_rate(rank, **options):
    """The epochs' losses and rates come from the History, which is a callback behind Horovod's."""
    recipe = Recipe(**options)
    model, first = _compiled(recipe, rank)
    callbacks = _front_end(recipe).callbacks
    warm_up = callbacks.LearningRateWarmupCallback(RATE, warmup_epochs=1)
    schedule = callbacks.LearningRateScheduleCallback(RATE, lambda epoch: 0.1, start_epoch=1)
    history = _fit(model, recipe, rank, [callbacks.MetricAverageCallback(), warm_up, schedule], epochs=2).history
    logged = [np.array(history["loss"]), np.array(history["lr"])]
    return Trained(first + logged, weights_of(model) + logged)


@contextlib.contextmanager
def _saved_after_an_epoch(recipe, rank):
    model, first = _compiled(recipe, rank)
    _fit(model, recipe, rank)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / f"model{recipe.suffix}")
        model.save(path)
        yield path, first


def resume_on_the_first_rank(rank, **options):
    """Only rank 0 loads the file. The others start anew, and get the weights and the momentum by the broadcast."""
    recipe = Recipe(**options)
    with _saved_after_an_epoch(recipe, rank) as (path, first):
        model = _front_end(recipe).load_model(path) if rank == 0 else _compiled(recipe, rank)[0]
    _fit(model, recipe, rank)
    return Trained(first, weights_of(model))


def resume_by_wrapping_a_loaded_optimizer(rank, **options):
    recipe = Recipe(**options)
    with _saved_after_an_epoch(recipe, rank) as (path, first):
        model = recipe.keras.models.load_model(path)
    assert type(model.optimizer) is type(make_optimizer(recipe))
    model.compile(hvd.DistributedOptimizer(model.optimizer), "mse")
    _fit(model, recipe, rank)
    return Trained(first, weights_of(model))


def _loop(recipe, rank, model, step):
    step = step if recipe.eager else tf.function(step, **recipe.compile)
    for inputs, targets in batches(recipe, rank):
        step(tf.constant(inputs), tf.constant(targets))
    return weights_of(model)


def tape_loop(rank, **options):
    recipe = Recipe(**options)
    model, first = _model_and_first_weights(recipe, rank)
    optimizer = make_optimizer(recipe)
    hvd.broadcast_variables(model.variables, root_rank=0, inplace=recipe.eager)
    hvd.broadcast_variables(optimizer.variables(), root_rank=0)
    distribute = functools.partial(hvd.DistributedGradientTape, **_horovod_arguments(recipe, model))
    share = len(batches(recipe, rank)[0][0]) / WHOLE_BATCH
    step = functools.partial(take_step, model, optimizer, distribute_tape=distribute, loss_factor=share * RANKS)
    return Trained(first, _loop(recipe, rank, model, step))


def optimizer_loop(rank, **options):
    recipe = Recipe(**options)
    model, first = _model_and_first_weights(recipe, rank)
    optimizer = hvd.DistributedOptimizer(make_optimizer(recipe), **_horovod_arguments(recipe, model))
    hvd.broadcast_variables(model.variables, root_rank=0)
    variables = model.trainable_variables

    def step(inputs, targets):
        with tf.GradientTape() as tape:
            loss = squared_error(model, inputs, targets)
        if hasattr(optimizer, "compute_gradients"):
            pairs = optimizer.compute_gradients(loss, variables, tape=tape)
            optimizer.apply_gradients([(tf.identity(gradient), variable) for gradient, variable in pairs])
        else:
            optimizer.apply(tape.gradient(loss, variables), variables)

    return Trained(first, _loop(recipe, rank, model, step))


def tape_loop_with_a_local_head(rank, **options):
    recipe = Recipe(**options)
    model = make_model(recipe, rank)
    _, shared, head = model.layers
    first = weights_of(shared)
    hvd.broadcast_variables(shared.variables, root_rank=0)
    distribute = functools.partial(hvd.PartialDistributedGradientTape, local_layers=head)
    step = functools.partial(take_step, model, make_optimizer(recipe), distribute_tape=distribute)
    return Trained(first, _loop(recipe, rank, shared, step))


def fit_with_a_local_head(rank, **options):
    recipe = Recipe(**options)
    model = make_model(recipe, rank)
    _, shared, head = model.layers
    first = weights_of(shared)
    front_end = importlib.import_module("horovod.keras")
    model.compile(front_end.PartialDistributedOptimizer(make_optimizer(recipe), local_layers=[head]), "mse")
    broadcast = front_end.callbacks.BroadcastGlobalVariablesCallback(0, local_variables=head.weights)
    model.fit(dataset(batches(recipe, rank)), callbacks=[broadcast], shuffle=False, verbose=0)
    return Trained(first, weights_of(shared))


def step_with_missing_gradients(rank, **options):
    variables = [tf.Variable(float(rank)) for _ in range(3)]
    first = [np.array(variables)]
    hvd.broadcast_variables(variables, root_rank=0)
    optimizer = hvd.DistributedOptimizer(make_optimizer(Recipe(**options)))
    gradients = [tf.constant(2.0) if rank == 0 else None, tf.constant(1.0), None]
    optimizer.apply_gradients(zip(gradients, variables, strict=True))
    return Trained(first, [np.array(variables)])


def fit_in_a_process_set(rank, **options):
    """Each rank is a set of its own, and is given the whole batch: a sum over both would double the gradient."""
    recipe = Recipe(**options)
    model, first = _model_and_first_weights(recipe, rank)
    process_sets = [hvd.add_process_set([member]) for member in range(RANKS)]
    optimizer = hvd.DistributedOptimizer(make_optimizer(recipe), op=hvd.Sum, process_set=process_sets[rank])
    hvd.broadcast_variables(model.variables, root_rank=0)
    model.compile(optimizer, "mse")
    model.fit(dataset(batches(recipe)), shuffle=False, verbose=0)
    for process_set in process_sets:
        hvd.remove_process_set(process_set)
    return Trained(first, weights_of(model))


def elastic_loop(rank, **options):
    """After each commit, a rank takes a step of its own and loses it in a restore."""
    recipe = Recipe(**options)
    model, first = _model_and_first_weights(recipe, rank)
    optimizer = make_optimizer(recipe)
    optimizer.lr.assign(RATE * (rank + 1))
    state = hvd.elastic.TensorFlowKerasState(model, optimizer, batch=rank)
    state.sync()
    for inputs, targets in batches(recipe, rank)[state.batch :]:
        take_step(model, optimizer, inputs, targets, hvd.DistributedGradientTape)
        state.commit()
        take_step(model, optimizer, inputs, targets)
        state.restore()
    return Trained(first, weights_of(model))


def elastic_variables(rank, **options):
    recipe = Recipe(**options)
    model, first = _model_and_first_weights(recipe, rank)
    state = hvd.elastic.TensorFlowState(model.variables)
    model.set_weights(first)  # As in a worker that joins, the ranks differ when the state is synchronized.
    state.sync()
    model.set_weights(first)
    state.restore()
    step = functools.partial(take_step, model, make_optimizer(recipe), distribute_tape=hvd.DistributedGradientTape)
    return Trained(first, _loop(recipe, rank, model, step))


def elastic_fit(rank, **options):
    """Resumes at batch 3 of an epoch that is 3 batches too long, so it must not train on the last 3."""
    recipe = Recipe(**options)
    model, first = _compiled(recipe, rank)
    elastic = _front_end(recipe).elastic
    state = elastic.KerasState(model, batch=3, epoch=0)
    state.sync()
    surplus = (np.ones((WHOLE_BATCH // RANKS, FEATURES), np.float32), np.ones((WHOLE_BATCH // RANKS, 1), np.float32))
    updates = [elastic.UpdateBatchStateCallback(state), elastic.UpdateEpochStateCallback(state)]
    callbacks = [*updates, elastic.CommitStateCallback(state)]
    pairs = dataset(batches(recipe, rank) + [surplus] * 3)
    model.fit(pairs, steps_per_epoch=STEPS + 3, callbacks=callbacks, shuffle=False, verbose=0)
    model.set_weights(first)
    state.restore()
    assert state.epoch == 1
    assert state.batch == 0
    return Trained(first, weights_of(model))


def fit_models_that_differ(rank):
    fit(rank, model="dense" if rank == 0 else "embedding")
