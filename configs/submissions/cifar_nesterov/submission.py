"""AlgoPerf's development algorithm for CIFAR-10: Nesterov momentum, with warm-up and a cosine over epochs."""

import math

import tensorflow as tf


def get_batch_size(workload_name):
    return 128


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    return {name: tf.Variable(tf.zeros_like(weight)) for name, weight in model_params.items()}


def _share_of_rate(epoch, warmup_epochs, epochs):
    if epoch < warmup_epochs:
        return epoch / warmup_epochs
    return (1 + math.cos(math.pi * min(1, (epoch - warmup_epochs) / max(1, epochs - warmup_epochs)))) / 2


@tf.function
def _step(params, velocities, gradients, rate, momentum, l2):
    for name, weight in params.items():
        gradient = gradients[name] + l2 * weight if len(weight.shape) > 1 else gradients[name]
        velocity = velocities[name].assign(momentum * velocities[name] + gradient)
        weight.assign_sub(rate * (gradient + momentum * velocity))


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
    _loss, gradients = workload.gradients(batch)
    epoch = global_step * workload.global_batch_size / workload.num_train_examples
    share = _share_of_rate(epoch, hyperparameters.warmup_epochs, hyperparameters.num_epochs)
    rate = tf.constant(hyperparameters.learning_rate * share, tf.float32)
    _step(current_param_container, optimizer_state, gradients, rate, hyperparameters.momentum, hyperparameters.l2)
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
    return optimizer_state, current_param_container, model_state


def data_selection(
    workload, input_queue, optimizer_state, current_param_container, model_state, hyperparameters, global_step, rng
):
    return next(input_queue)
