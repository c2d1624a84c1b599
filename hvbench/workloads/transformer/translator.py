"""Translation: the model one token at a time, with cached keys and values, under beam search."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from hvbench.config.run import EvalConfig
from hvbench.data.token_pairs import pad_sentences
from hvbench.data.vocabulary import EOS, FIRST_PIECE, PAD, Vocabulary
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.packing import PACKING_SPEC, Packing, pack, to_heads
from hvbench.kernels.stock import MASKED, attend_padded, padding_bias
from hvbench.terminal import Progress
from hvbench.workloads.transformer.beam_search import beam_search
from hvbench.workloads.transformer.model import Transformer

_NO_DROPOUT = Dropout(None)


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
        numbers = tf.TensorSpec([None], tf.int32)
        bias = tf.TensorSpec([None, 1, 1, None], tf.float32)
        step_signature = [numbers, numbers, tf.TensorSpec([], tf.int32), by_layer, by_layer, bias]
        self._encode = tf.function(self._encode_graph, input_signature=[PACKING_SPEC], autograph=False)
        self._step = tf.function(self._step_graph, input_signature=step_signature, autograph=False)

    def start(self, padded_sources: np.ndarray) -> None:
        self._memory, self._padding_bias = self._encode(pack(padded_sources))
        nothing = tf.zeros([len(padded_sources) * self._beam, self._heads, 0, self._head_width], self._model.dtype)
        self._cache = [[nothing, nothing] for _ in range(self._model.config.layers)]

    def step(self, tokens: np.ndarray, parents: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        arguments = (tokens.astype(np.int32), parents.astype(np.int32), min(count, len(self._allowed_bias)))
        best, self._cache = self._step(*arguments, self._cache, self._memory, self._padding_bias)
        return best.values.numpy(), best.indices.numpy()

    def keep_sentences(self, which: np.ndarray) -> None:
        kept = tf.nest.map_structure(lambda tensor: tf.gather(tensor, which), (self._memory, self._padding_bias))
        self._memory, self._padding_bias = kept

    def _encode_graph(self, source: Packing) -> tuple[list, tf.Tensor]:
        """The source's keys and values for each decoder layer, and the bias that hides its padding."""
        model = self._model
        memory = model.encode(tf.gather(model.weight("embedding"), source.ids), source, _NO_DROPOUT)
        by_layer = []
        for layer in model.layers("decoder"):
            projected = model.product(memory, f"{layer}/source_attention/key_value")
            by_layer.append(tf.split(to_heads(projected, source, 2 * self._heads), 2, axis=1))
        return by_layer, padding_bias(source)

    def _step_graph(
        self, tokens: tf.Tensor, parents: tf.Tensor, count: tf.Tensor, cache: list, memory: list, bias: tf.Tensor
    ) -> tuple[tf.Tensor, list]:
        model = self._model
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
        return tf.math.top_k(log_probs, count), grown_cache


class Translator:
    def __init__(self, model: Transformer, vocabulary: Vocabulary, config: EvalConfig) -> None:
        self._vocabulary = vocabulary
        self._config = config
        self._decoder = CachedDecoder(model, len(vocabulary), config.beam_size)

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
            self._decoder.start(padded)
            limits = (padded != PAD).sum(axis=1) + config.extra_length
            best = beam_search(self._decoder, limits, config.beam_size, config.length_penalty)
            for number, ids in zip(numbers, best, strict=True):
                translations[number] = self._vocabulary.decode(ids)
        return translations
