"""The models straight from their descriptions: float64, one sentence at a time, dense targets, no hvbench code."""

import numpy as np
import tensorflow as tf

from hvbench.data.vocabulary import PAD, START


def transformer_logits(weights, batch, heads, layers):
    width = weights["embedding"].shape[1]

    def embed(ids):
        angles = np.outer(np.arange(len(ids)), 1e4 ** (-np.arange(width // 2) / (width // 2 - 1)))
        one_hot = np.eye(weights["embedding"].shape[0])[ids]
        return one_hot @ weights["embedding"] * width**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def norm(block, x):
        mean, variance = tf.nn.moments(x, 1, keepdims=True)
        return (x - mean) / tf.sqrt(variance + 1e-6) * weights[f"{block}/norm/scale"] + weights[f"{block}/norm/bias"]

    def attend(block, query, keys, values, mask=0):
        parts = zip(*(tf.split(matrix, heads, 1) for matrix in (query, keys, values)), strict=True)
        joined = [tf.nn.softmax(q @ tf.transpose(k) / (width / heads) ** 0.5 + mask) @ v for q, k, v in parts]
        return tf.concat(joined, 1) @ weights[f"{block}/output"]

    def stack(name, x, memory=None):
        mask = 0 if memory is None else np.triu(np.full((len(x), len(x)), -np.inf), 1)
        for layer in (f"{name}/layer_{number}" for number in range(layers)):
            block = f"{layer}/self_attention"
            x = x + attend(block, *tf.split(norm(block, x) @ weights[f"{block}/query_key_value"], 3, 1), mask)
            if memory is not None:
                block = f"{layer}/source_attention"
                query = norm(block, x) @ weights[f"{block}/query"]
                x = x + attend(block, query, *tf.split(memory @ weights[f"{block}/key_value"], 2, 1))
            block = f"{layer}/feed_forward"
            hidden = tf.nn.relu(norm(block, x) @ weights[f"{block}/hidden/kernel"] + weights[f"{block}/hidden/bias"])
            x = x + hidden @ weights[f"{block}/output/kernel"] + weights[f"{block}/output/bias"]
        return norm(name, x)

    finals = [
        stack("decoder", embed([START, *target[target != PAD][:-1]]), stack("encoder", embed(source[source != PAD])))
        for source, target in zip(batch["source"], batch["target"], strict=True)
    ]
    return tf.concat(finals, 0) @ tf.transpose(weights["embedding"]), batch["target"][batch["target"] != PAD]


def deep_mnist_logits(weights, batch):
    x = tf.constant(batch["pixels"][..., None] / 255)
    for layer in ("conv1", "conv2"):
        x = tf.nn.relu(tf.nn.conv2d(x, weights[f"{layer}/kernel"], 1, "SAME") + weights[f"{layer}/bias"])
        count, side, _, channels = x.shape
        x = tf.reduce_max(tf.reshape(x, [count, side // 2, 2, side // 2, 2, channels]), axis=[2, 4])
    return dense_logits(weights, x), batch["labels"]


def small_cnn_logits(weights, batch):
    x = tf.constant(batch["pixels"][..., None] / 255)
    for layer in ("conv1", "conv2", "conv3", "conv4"):
        x = tf.nn.relu(tf.nn.conv2d(x, weights[f"{layer}/kernel"], 1, "VALID") + weights[f"{layer}/bias"])
    return dense_logits(weights, x), batch["labels"]


def mnist_mlp_logits(weights, batch):
    x = (batch["pixels"].reshape(-1, 784) / 255 - 0.1307) / 0.3081
    hidden = tf.sigmoid(x @ weights["hidden/kernel"] + weights["hidden/bias"])
    return hidden @ weights["output/kernel"] + weights["output/bias"], batch["labels"]


def resnet_logits(weights, batch, statistics=None):
    """Without `statistics`, batch norm is over the batch."""

    def convolved(name, x, stride=1):
        edge = [weights[f"{name}/kernel"].shape[0] // 2] * 2
        x = tf.nn.conv2d(tf.pad(x, [[0, 0], edge, edge, [0, 0]]), weights[f"{name}/kernel"], 1, "VALID")
        x, norm = x[:, ::stride, ::stride], f"{name}/batch_norm"
        known = statistics and [statistics[f"{norm}/{key}"].numpy().astype("f8") for key in ("mean", "variance")]
        mean, variance = known or tf.nn.moments(x, [0, 1, 2])
        return (x - mean) / tf.sqrt(variance + 1e-5) * weights[f"{norm}/scale"] + weights[f"{norm}/bias"]

    x = (batch["pixels"] / 255 - [0.49139968, 0.48215827, 0.44653124]) / [0.24703233, 0.24348505, 0.26158768]
    x = tf.nn.relu(convolved("stem", x))
    for block in (f"stage_{stage}/block_{number}" for stage in range(4) for number in range(2)):
        halves = block.endswith("_0") and not block.startswith("stage_0")
        branch = convolved(f"{block}/second", tf.nn.relu(convolved(f"{block}/first", x, 1 + halves)))
        x = tf.nn.relu(branch + (convolved(f"{block}/shortcut", x, 2) if halves else x))
    return tf.reduce_mean(x, [1, 2]) @ weights["output/kernel"] + weights["output/bias"], batch["labels"]


def dense_logits(weights, x):
    hidden = tf.nn.relu(tf.reshape(x, [len(x), -1]) @ weights["hidden/kernel"] + weights["hidden/bias"])
    return hidden @ weights["output/kernel"] + weights["output/bias"]


def plain_results(workload, batch, on_the_batch=False):
    """Logits, each term's loss, and the gradients of their sum."""
    weights, config = {n: tf.constant(w.numpy(), tf.float64) for n, w in workload.weights.items()}, workload.config
    with tf.GradientTape() as tape:
        tape.watch(weights)
        if config.name == "transformer":
            logits, labels = transformer_logits(weights, batch, config.heads, config.layers)
        elif config.name == "resnet18":
            logits, labels = resnet_logits(weights, batch, None if on_the_batch else workload.statistics)
        else:
            logits, labels = globals()[f"{config.name}_logits"](weights, batch)
        target = np.full(logits.shape, config.label_smoothing / (logits.shape[1] - 1))
        target[np.arange(len(labels)), labels] = 1 - config.label_smoothing
        losses = tf.reduce_sum(target * (np.log(target) - tf.nn.log_softmax(logits)), axis=1)
    return logits.numpy(), losses.numpy(), {name: g.numpy() for name, g in tape.gradient(losses, weights).items()}
