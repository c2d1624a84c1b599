"""A submission to begin from: gradient descent with momentum. hvbench's docs/submissions.md describes each argument."""

import tensorflow as tf


def get_batch_size(workload_name):
    """Examples in a step, of all ranks together."""
    return 128


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    """Off the clock. Checkpoints save the variables, tensors, arrays and numbers in what it returns."""
    return {name: tf.Variable(tf.zeros_like(weight)) for name, weight in model_params.items()}


@tf.function
def _step(params, velocities, gradients, learning_rate, momentum):
    for name, weight in params.items():
        velocity = velocities[name].assign(momentum * velocities[name] + gradients[name])
        weight.assign_sub(learning_rate * velocity)


def update_params(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    batch,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
    train_state=None,
):
    """One step, on the clock. The gradients are of the mean loss over all ranks."""
    _loss, gradients = workload.gradients(batch)
    # As a tensor, a rate may change without a new trace of `_step`.
    learning_rate = tf.constant(getattr(hyperparameters, "learning_rate", 0.05), tf.float32)
    _step(current_param_container, optimizer_state, gradients, learning_rate, getattr(hyperparameters, "momentum", 0.9))
    return optimizer_state, current_param_container, model_state


def prepare_for_eval(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
):
    """Before each evaluation, on the clock. Training goes on from what it returns."""
    return optimizer_state, current_param_container, model_state


def data_selection(
    workload, input_queue, optimizer_state, current_param_container, model_state, hyperparameters, global_step, rng
):
    """This rank's share of the next batch, on the clock."""
    return next(input_queue)
