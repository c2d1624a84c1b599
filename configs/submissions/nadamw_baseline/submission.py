"""AlgoPerf's baseline, NadamW with warm-up and a cosine. Under self-tuning it takes the last of its five points."""

import math
from types import SimpleNamespace

import tensorflow as tf

SELF_TUNING = SimpleNamespace(
    learning_rate=1.748639e-3,
    one_minus_beta1=0.067339,
    beta2=0.995516,
    weight_decay=0.081216,
    warmup_factor=0.02,
    label_smoothing=0.0,
    dropout_rate=0.1,
)
EPSILON = 1e-8


def get_batch_size(workload_name):
    return {"mnist": 16, "cifar": 32, "wmt": 128}[workload_name]


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    chosen = hyperparameters or SELF_TUNING
    workload.configure(getattr(chosen, "dropout_rate", None), getattr(chosen, "label_smoothing", None))
    return {name: [tf.Variable(tf.zeros_like(weight)) for _ in "mv"] for name, weight in model_params.items()}


def _share_of_rate(step, warmup_steps, steps):
    if step < warmup_steps:
        return step / warmup_steps
    return (1 + math.cos(math.pi * min(1, (step - warmup_steps) / max(1, steps - warmup_steps)))) / 2


@tf.function
def _step(params, moments, gradients, count, rate, beta1, beta2, weight_decay):
    for name, (mean, square) in moments.items():
        mean.assign(beta1 * mean + (1 - beta1) * gradients[name])
        square.assign(beta2 * square + (1 - beta2) * tf.square(gradients[name]))
        ahead = (beta1 * mean + (1 - beta1) * gradients[name]) / (1 - beta1**count)
        direction = ahead / (tf.sqrt(square / (1 - beta2**count)) + EPSILON)
        params[name].assign_sub(rate * (direction + weight_decay * params[name]))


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
    chosen, steps = hyperparameters or SELF_TUNING, workload.step_hint
    _loss, gradients = workload.gradients(batch)
    rate = chosen.learning_rate * _share_of_rate(global_step, int(chosen.warmup_factor * steps), steps)
    changing = tf.constant(global_step + 1.0), tf.constant(rate, tf.float32)
    fixed = 1.0 - chosen.one_minus_beta1, chosen.beta2, chosen.weight_decay
    _step(current_param_container, optimizer_state, gradients, *changing, *fixed)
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
