"""Translation: the model one token at a time, with cached keys and values, under beam search."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.config.run import EvalConfig
from hvbench.data.token_pairs import pad_sentences
from hvbench.data.vocabulary import EOS, FIRST_PIECE, PAD, Vocabulary
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.packing import Packing, to_heads
from hvbench.kernels.stock import MASKED, attend_padded, padding_bias
from hvbench.terminal import Progress
from hvbench.workloads.transformer.beam_search import beam_search
from hvbench.workloads.transformer.model import Transformer

_NO_DROPOUT = Dropout(None)


class DecoderState(NamedTuple):
    cache: Any
    """Each layer's keys and values for the tokens so far, by hypothesis."""
    memory: Any
    """Each layer's keys and values for the source, by sentence."""
    padding_bias: Any


class CachedDecoder:
    """The `Decoder` that beam search drives. It keeps each layer's keys and values for the tokens so far."""

    def __init__(self, model: Transformer, pieces: int, beam: int) -> None:
        self._model = model
        self._beam = beam
        self._heads = model.config.heads
        self._head_width = model.config.d_model // model.config.heads
        # The model may have more rows than the vocabulary has pieces.
        ids = np.arange(model.config.vocabulary_size)
        is_allowed = (ids == EOS) | ((ids >= FIRST_PIECE) & (ids < pieces))
        self._allowed_bias = np.where(is_allowed, 0, MASKED).astype(np.float32)
        by_head = tf.TensorSpec([None, self._heads, None, self._head_width], model.dtype)
        by_layer = [[by_head, by_head] for _ in range(model.config.layers)]
        self.state_spec = DecoderState(by_layer, by_layer, tf.TensorSpec([None, 1, 1, None], tf.float32))

    def start(self, padded_sources: tf.Tensor) -> DecoderState:
        model = self._model
        source = _packed(padded_sources)
        encoded = model.encode(tf.gather(model.weight("embedding"), source.ids), source, _NO_DROPOUT)
        memory = []
        for layer in model.layers("decoder"):
            projected = model.product(encoded, f"{layer}/source_attention/key_value")
            memory.append(tf.split(to_heads(projected, source, 2 * self._heads), 2, axis=1))
        rows = tf.shape(padded_sources)[0] * self._beam
        nothing = tf.zeros([rows, self._heads, 0, self._head_width], model.dtype)
        return DecoderState([[nothing, nothing] for _ in memory], memory, padding_bias(source))

    def keep_sentences(self, state: DecoderState, which: tf.Tensor) -> DecoderState:
        memory = tf.nest.map_structure(lambda tensor: tf.gather(tensor, which), state.memory)
        return DecoderState(state.cache, memory, tf.gather(state.padding_bias, which))

    def step(
        self, state: DecoderState, tokens: tf.Tensor, parents: tf.Tensor, count: int
    ) -> tuple[tf.Tensor, tf.Tensor, DecoderState]:
        model = self._model
        cache, memory, bias = state
        width = self._model.config.d_model
        positions = tf.fill(tf.shape(tokens), tf.shape(cache[0][0])[2])
        values = model.embed(tf.gather(model.weight("embedding"), tokens), positions, _NO_DROPOUT)
        grown_cache = []
        for layer, past, (source_keys, source_values) in zip(model.layers("decoder"), cache, memory, strict=True):
            block = f"{layer}/self_attention"
            projected = model.project(block, "query_key_value", values)
            by_head = tf.reshape(projected, [-1, 3, self._heads, 1, self._head_width])
            query, new_key, new_value = tf.unstack(by_head, axis=1)
            past_keys, past_values = past
            target_keys = tf.concat([tf.gather(past_keys, parents), new_key], 2)
            target_values = tf.concat([tf.gather(past_values, parents), new_value], 2)
            grown_cache.append([target_keys, target_values])
            attended = attend_padded(query, target_keys, target_values, bias=0.0)
            values += model.product(tf.reshape(attended, [-1, width]), f"{block}/output")

            # A sentence's hypotheses take the place of query positions, so its source is stored once.
            block = f"{layer}/source_attention"
            query = tf.reshape(model.project(block, "query", values), [-1, self._beam, self._heads, self._head_width])
            attended = attend_padded(tf.transpose(query, [0, 2, 1, 3]), source_keys, source_values, bias)
            values += model.product(tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, width]), f"{block}/output")
            values = model.feed_forward(layer, values, _NO_DROPOUT)
        log_probs = tf.nn.log_softmax(model.logits(model.norm("decoder", values))) + self._allowed_bias
        best = tf.math.top_k(log_probs, min(count, len(self._allowed_bias)))
        return best.values, best.indices, state._replace(cache=grown_cache)


def _packed(padded_ids: tf.Tensor) -> Packing:
    """What `pack` makes of an array, for a tensor inside a graph."""
    is_token = tf.not_equal(padded_ids, PAD)
    slots = tf.cast(tf.where(tf.reshape(is_token, [-1]))[:, 0], tf.int32)
    counts = tf.cast(is_token, tf.int32)
    tokens_before = tf.reshape(tf.cumsum(tf.reshape(counts, [-1]), exclusive=True), tf.shape(padded_ids))
    return Packing(
        ids=tf.gather(tf.reshape(padded_ids, [-1]), slots),
        positions=slots % tf.shape(padded_ids)[1],
        starts=tf.concat([tokens_before[:, 0], [tf.size(slots)]], axis=0),
        rows=tf.where(is_token, tokens_before, -1),
        slots=slots,
    )


class Translator:
    def __init__(self, model: Transformer, vocabulary: Vocabulary, config: EvalConfig) -> None:
        self._vocabulary = vocabulary
        self._config = config
        self._decoder = CachedDecoder(model, len(vocabulary), config.beam_size)
        self._graph = tf.function(self.search, input_signature=[tf.TensorSpec([None, None], tf.int32)], autograph=False)

    def search(self, padded_sources: tf.Tensor) -> tf.Tensor:
        """The padded ids of the translations of one or more sources, which are given as by `pad_sentences`."""
        config = self._config
        limits = tf.reduce_sum(tf.cast(tf.not_equal(padded_sources, PAD), tf.int32), axis=1) + config.extra_length
        state = self._decoder.start(padded_sources)
        return beam_search(self._decoder, state, limits, config.beam_size, config.length_penalty)

    def translate(self, sources: Sequence[Sequence[int] | np.ndarray], progress: Progress) -> list[str]:
        """The translation of each source, in the order given. An empty source has an empty translation."""
        config = self._config
        not_empty = [number for number, source in enumerate(sources) if len(source) > 0]
        by_length = sorted(not_empty, key=lambda number: len(sources[number]))
        translations = [""] * len(sources)
        for start in range(0, len(by_length), config.batch_size):
            progress.update(start)
            numbers = by_length[start : start + config.batch_size]
            padded = pad_sentences([sources[number] for number in numbers], config.max_length)
            for number, ids in zip(numbers, self._graph(padded).numpy(), strict=True):
                translations[number] = self._vocabulary.decode(ids[ids != PAD].tolist())
        return translations
