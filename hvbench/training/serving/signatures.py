"""The function that an exported model serves: a user's batch in, the workload's own forward pass, one result out."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from hvbench.config.run import EvalConfig
from hvbench.data.digits import SIDE
from hvbench.data.token_pairs import MARKS
from hvbench.data.vocabulary import EOS, PAD, START, Vocabulary
from hvbench.workloads.image_classifier import ImageWorkload
from hvbench.workloads.networks.network import Network
from hvbench.workloads.transformer.model import Transformer
from hvbench.workloads.transformer.translator import Translator

_EXAMPLES_AT_A_TIME = 256
# Resizing overshoots 0..1 a little. Pixels of 0..255 and standardised ones lie far outside, and would be misread.
_DARKEST = -0.5
_BRIGHTEST = 1.5

TensorFunction = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Signature:
    input: tf.TensorSpec
    output: tf.TensorSpec
    compute: TensorFunction


def of_image_model(model: ImageWorkload) -> Signature:
    config = model.config

    def probabilities(images: tf.Tensor) -> tf.Tensor:
        pixels = 255 * tf.reshape(images, [-1, config.side, config.side, *config.pixel_shape])
        logits, _ = model.predictions({"pixels": pixels, "labels": None})
        return tf.nn.softmax(logits)

    (channels,) = config.pixel_shape or (1,)
    return _of_images(probabilities, config.side, channels, model.target.classes)


def of_network(model: Network, takes_digits: bool) -> Signature:
    config = model.config
    last = config.layers[-1]
    if takes_digits and last.activation == "softmax":
        return _of_images(lambda images: model.dense_outputs(tf.reshape(images, [-1, SIDE**2])), SIDE, 1, last.dim)
    return Signature(
        input=tf.TensorSpec([None, config.input_dim], name="features"),
        output=tf.TensorSpec([None, last.dim], name="probabilities" if last.activation == "softmax" else "outputs"),
        compute=lambda features: _by_example(model.dense_outputs, features, last.dim),
    )


def _of_images(probabilities: TensorFunction, side: int, channels: int, classes: int) -> Signature:
    shape = [None, side, side, channels]

    def compute(images: tf.Tensor) -> tf.Tensor:
        # A loaded signature does not check shapes, and a reshape would hide that the channels come first.
        has_shape = tf.reduce_all(tf.equal(tf.raw_ops.Shape(input=images)[-3:], shape[1:]))
        images = _checked(images, has_shape, f"images must be shaped [N, {side}, {side}, {channels}].")
        is_scaled = tf.reduce_all((images >= _DARKEST) & (images <= _BRIGHTEST))
        images = _checked(images, is_scaled, "images must be scaled to 0..1: neither 0..255 nor standardised.")
        return _by_example(probabilities, tf.reshape(images, [-1, *shape[1:]]), classes)

    return Signature(tf.TensorSpec(shape, name="images"), tf.TensorSpec([None, classes], name="probabilities"), compute)


def of_transformer(model: Transformer, vocabulary: Vocabulary, config: EvalConfig) -> Signature:
    translator = Translator(model, vocabulary, config)

    def compute(ids: tf.Tensor) -> tf.Tensor:
        is_known = tf.reduce_all((ids >= 0) & (ids < len(vocabulary)))
        ids = _checked(ids, is_known, f"ids must be in the vocabulary, 0 to {len(vocabulary) - 1}. Pad with {PAD}.")
        sources, lengths = _as_sources(ids, config.max_length - MARKS)
        width = tf.shape(sources)[1] + config.extra_length

        def translate(numbers: tf.Tensor) -> tf.Tensor:
            longest = tf.reduce_max(tf.gather(lengths, numbers))
            found = translator.search(tf.gather(sources, numbers)[:, : longest + 1])
            return tf.pad(found, [[0, 0], [0, width - tf.shape(found)[1]]], constant_values=PAD)

        # These are the batches of `translate`, in which an empty source has an empty translation too.
        by_length = tf.argsort(lengths, stable=True)
        not_empty = tf.boolean_mask(by_length, tf.gather(lengths, by_length) > 0)
        translations = _in_batches(translate, not_empty, config.batch_size, tf.fill([tf.shape(ids)[0], width], PAD))
        is_used = tf.reduce_any(tf.not_equal(translations, PAD), axis=0)
        return translations[:, : tf.reduce_sum(tf.cast(is_used, tf.int32))]

    spec = tf.TensorSpec([None, None], tf.int32, name="ids")
    return Signature(spec, spec, compute)


def _as_sources(ids: tf.Tensor, most_tokens: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows as `pad_sentences` makes them, wherever a user has put padding and marks, and their counts of tokens."""
    is_token = tf.not_equal(ids, PAD) & tf.not_equal(ids, START) & tf.not_equal(ids, EOS)
    columns = tf.cumsum(tf.cast(is_token, tf.int32), axis=1, exclusive=True)
    is_kept = is_token & (columns < most_tokens)
    lengths = tf.reduce_sum(tf.cast(is_kept, tf.int32), axis=1)
    width = tf.minimum(tf.shape(ids)[1], most_tokens) + 1
    kept = tf.cast(tf.where(is_kept), tf.int32)
    places = tf.stack([kept[:, 0], tf.gather_nd(columns, kept)], axis=1)
    sources = tf.tensor_scatter_nd_update(tf.one_hot(lengths, width, EOS, PAD), places, tf.gather_nd(ids, kept))
    return sources, lengths


def _by_example(function: TensorFunction, examples: tf.Tensor, width: int) -> tf.Tensor:
    count = tf.shape(examples)[0]

    def of_numbers(numbers: tf.Tensor) -> tf.Tensor:
        return function(tf.gather(examples, numbers))

    return _in_batches(of_numbers, tf.range(count), _EXAMPLES_AT_A_TIME, tf.zeros([count, width]))


def _in_batches(rows_of: TensorFunction, numbers: tf.Tensor, batch_size: int, results: tf.Tensor) -> tf.Tensor:
    """Fills the rows `numbers` of `results`, a batch at a time, so that a large request needs no more memory."""

    def fill(start: tf.Tensor, results: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch = numbers[start : start + batch_size]
        return start + batch_size, tf.tensor_scatter_nd_update(results, batch[:, None], rows_of(batch))

    _, filled = tf.while_loop(lambda start, _: start < tf.size(numbers), fill, (0, results), parallel_iterations=1)
    return filled


def _checked(batch: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """The batch, once the condition is known to hold. So the user gets this message, and not that of a later op."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(batch)
