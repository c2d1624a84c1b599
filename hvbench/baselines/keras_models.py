"""The reference models in Keras's own layers, for the two TensorFlow baselines."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from hvbench.baselines.rendezvous import place_on_host
from hvbench.baselines.task import position_signal
from hvbench.config.models import DeepMnistConfig, SmallCnnConfig, TransformerConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import AdamConfig
from hvbench.config.run import RunConfig
from hvbench.data.vocabulary import PAD
from hvbench.host.placement import cpu_device, threads_for
from hvbench.recording.rank_group import Device
from hvbench.training.devices import claim_gpu, usable_gpus


def claim_device(config: RunConfig) -> Device:
    """Gives this rank its GPU or cores. Unlike hvbench, it keeps TensorFlow's default of several ops at once."""
    local_rank, local_ranks = place_on_host()
    threads = config.threads or threads_for(local_ranks)
    gpus = usable_gpus(config)
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    if gpus:
        return claim_gpu(gpus, local_rank, local_ranks, threads)
    tf.config.set_visible_devices([], "GPU")
    return cpu_device(config, threads, "TensorFlow")


def build(config: RunConfig, precision: str) -> tuple[keras.Model, keras.optimizers.Optimizer, list[tf.TensorSpec]]:
    """The model, its optimizer, and the signature of a pass."""
    keras.mixed_precision.set_global_policy("float32" if precision == "float32" else f"mixed_{precision}")
    adam = config.optimizer
    assert isinstance(adam, AdamConfig)
    if isinstance(config.model, TransformerConfig):
        model = _transformer(config.model, position_signal(config, config.model.d_model))
        signature = [tf.TensorSpec([None, None], tf.int32)] * 3
    else:
        assert isinstance(config.model, DeepMnistConfig | SmallCnnConfig)
        model = _deep_mnist(config.model) if isinstance(config.model, DeepMnistConfig) else _small_cnn(config.model)
        signature = [tf.TensorSpec([None, config.model.side, config.model.side, 1]), tf.TensorSpec([None], tf.int32)]
    optimizer = keras.optimizers.Adam(beta_1=adam.beta1, beta_2=adam.beta2, epsilon=adam.epsilon)
    if precision == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=config.loss_scale.initial)
    optimizer.build(model.trainable_variables)
    return model, optimizer, signature


def loss_sum(config: RunConfig, model: keras.Model, arrays: tuple[tf.Tensor, ...]) -> tf.Tensor:
    *inputs, labels = arrays
    logits = tf.cast(model(inputs if config.is_text else inputs[0], training=True), tf.float32)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    assert not isinstance(config.model, NetworkConfig)
    smoothing = config.model.label_smoothing
    if smoothing:  # Keras's own smoothing would build one-hot targets.
        losses += smoothing * (tf.gather(logits, labels, batch_dims=labels.shape.rank) - tf.reduce_mean(logits, -1))
    return tf.reduce_sum(tf.where(labels != PAD, losses, 0.0) if config.is_text else losses)


def _deep_mnist(config: DeepMnistConfig) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 5, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Conv2D(64, 5, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(1024, activation="relu"),
            layers.Dropout(config.dropout),
            layers.Dense(10),
        ]
    )


def _small_cnn(config: SmallCnnConfig) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((config.side, config.side, 1)),
            *(layers.Conv2D(filters, config.kernel_side, activation="relu") for filters in config.filters),
            layers.Flatten(),
            layers.Dense(config.hidden, activation="relu"),
            layers.Dropout(config.dropout),
            layers.Dense(10),
        ]
    )


class _TiedEmbedding(layers.Layer):
    """Turns token ids into vectors and, with `reverse`, vectors into logits by the same matrix."""

    def __init__(self, config: TransformerConfig, signal: np.ndarray) -> None:
        super().__init__()
        self._scale = config.d_model**0.5
        self._signal = signal
        start = keras.initializers.RandomNormal(stddev=1 / self._scale)
        self.table = self.add_weight(shape=(config.vocabulary_size, config.d_model), initializer=start)

    def call(self, values: tf.Tensor, reverse: bool = False) -> tf.Tensor:
        if reverse:
            rows = tf.matmul(tf.reshape(values, [-1, values.shape[-1]]), self.table, transpose_b=True)
            return tf.reshape(rows, [tf.shape(values)[0], tf.shape(values)[1], self.table.shape[0]])
        signal = tf.cast(self._signal, self.compute_dtype)[: tf.shape(values)[1]]
        return tf.gather(self.table, values) * self._scale + signal


def _transformer(config: TransformerConfig, signal: np.ndarray) -> keras.Model:
    def norm(values: keras.KerasTensor) -> keras.KerasTensor:
        return layers.LayerNormalization(epsilon=1e-6)(values)

    def attention(values: keras.KerasTensor, memory: keras.KerasTensor | None, **masks: object) -> keras.KerasTensor:
        rate = config.rate_or_default(config.attention_dropout)
        normal = norm(values)
        attend = layers.MultiHeadAttention(config.heads, config.d_model // config.heads, dropout=rate, use_bias=False)
        return values + layers.Dropout(config.dropout)(attend(normal, normal if memory is None else memory, **masks))

    def feed_forward(values: keras.KerasTensor) -> keras.KerasTensor:
        hidden = layers.Dense(config.d_ff, activation="relu")(norm(values))
        hidden = layers.Dropout(config.rate_or_default(config.relu_dropout))(hidden)
        return values + layers.Dropout(config.dropout)(layers.Dense(config.d_model)(hidden))

    source = keras.Input((None,), dtype="int32")
    previous = keras.Input((None,), dtype="int32")
    embedding = _TiedEmbedding(config, signal)
    is_source_token = keras.ops.expand_dims(keras.ops.not_equal(source, PAD), 1)

    encoded = layers.Dropout(config.dropout)(embedding(source))
    for _ in range(config.layers):
        encoded = attention(encoded, None, attention_mask=is_source_token)
        encoded = feed_forward(encoded)
    memory = norm(encoded)

    decoded = layers.Dropout(config.dropout)(embedding(previous))
    for _ in range(config.layers):
        decoded = attention(decoded, None, use_causal_mask=True)
        decoded = attention(decoded, memory, attention_mask=is_source_token)
        decoded = feed_forward(decoded)
    return keras.Model([source, previous], embedding(norm(decoded), reverse=True))
