"""AlgoPerf's development algorithm for MNIST: Adam at a constant rate."""

import tensorflow as tf

BETA2 = 0.999


def get_batch_size(workload_name):
    return 1024


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    return {name: [tf.Variable(tf.zeros_like(weight)) for _ in "mv"] for name, weight in model_params.items()}


@tf.function
def _step(params, moments, gradients, count, rate, beta1, epsilon):
    for name, (mean, square) in moments.items():
        mean.assign(beta1 * mean + (1 - beta1) * gradients[name])
        square.assign(BETA2 * square + (1 - BETA2) * tf.square(gradients[name]))
        params[name].assign_sub(rate * mean / (1 - beta1**count) / (tf.sqrt(square / (1 - BETA2**count)) + epsilon))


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
    settings = hyperparameters.learning_rate, 1.0 - hyperparameters.one_minus_beta_1, hyperparameters.epsilon
    _step(current_param_container, optimizer_state, gradients, tf.constant(global_step + 1.0), *settings)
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
