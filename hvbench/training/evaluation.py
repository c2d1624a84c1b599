"""Scoring a split. Every rank takes a share, and the sums are added, so the result is that of one rank."""

from dataclasses import dataclass

import numpy as np
import sacrebleu
import tensorflow as tf

from hvbench import units
from hvbench.config.run import EvalConfig
from hvbench.data.splits import Split
from hvbench.data.token_pairs import TokenPairs
from hvbench.data.vocabulary import Vocabulary
from hvbench.terminal import Progress
from hvbench.training.cluster import Cluster
from hvbench.workloads.base import Inputs, Workload
from hvbench.workloads.transformer.model import Transformer
from hvbench.workloads.transformer.translator import Translator


@dataclass(frozen=True)
class Scores:
    examples: int
    loss: float
    """The training loss, label smoothing included, per image or target token."""
    cross_entropy: float
    accuracy: float
    bleu: float | None = None
    bleu_signature: str | None = None

    def __str__(self) -> str:
        bleu = "" if self.bleu is None else f"  BLEU {self.bleu:.2f}"
        return f"loss {self.loss:.4f}  accuracy {units.percent(self.accuracy, 2)}{bleu}"


class Evaluator:
    def __init__(self, cluster: Cluster, workload: Workload, config: EvalConfig, vocabulary: Vocabulary | None) -> None:
        self._cluster, self._workload, self._config = cluster, workload, config
        self._sums = tf.function(self._sums_graph, input_signature=[workload.input_spec], autograph=False)
        self._translator = None
        if vocabulary and isinstance(workload, Transformer) and config.bleu != "never":
            self._translator = Translator(workload, vocabulary, config)

    def score(self, split: Split, with_bleu: bool) -> Scores:
        cluster, everything = self._cluster, np.arange(len(split))
        terms = split.loss_terms(everything)
        own = np.argsort(terms, kind="stable")[cluster.rank :: cluster.size]
        sums = sum(cluster.all_gather(cluster.together(lambda: self._sum_over(split, own))), np.zeros(3))
        bleu = self._bleu(split, own) if with_bleu and isinstance(split, TokenPairs) else (None, None)
        loss, cross_entropy, accuracy = (sums / terms.sum()).tolist()
        return Scores(len(split), loss, cross_entropy, accuracy, *bleu)

    def _sum_over(self, split: Split, indices: np.ndarray) -> np.ndarray:
        sums = np.zeros(3)
        with Progress("Evaluating rank 0's share", len(indices), shown=self._cluster.is_chief) as progress:
            for start in range(0, len(indices), self._config.batch_size):
                progress.update(start)
                batch = split.batch(indices[start : start + self._config.batch_size])
                sums += self._sums(self._workload.inputs(batch)).numpy()
        return sums

    def _sums_graph(self, inputs: Inputs) -> tf.Tensor:
        logits, labels = self._workload.predictions(inputs)
        losses = self._workload.target.losses(logits, labels)
        cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        correct = tf.argmax(logits, axis=1, output_type=tf.int32) == labels
        return tf.stack([tf.reduce_sum(tf.cast(values, tf.float64)) for values in (losses, cross_entropy, correct)])

    def _bleu(self, split: TokenPairs, own: np.ndarray) -> tuple[float | None, str | None]:
        translator, references = self._translator, split.references
        if translator is None or references is None:
            return None, None

        def translate() -> dict[int, str]:
            with Progress("Translating rank 0's share", len(own), shown=self._cluster.is_chief) as progress:
                return dict(zip(own.tolist(), translator.translate(split.sources(own), progress), strict=True))

        shares = self._cluster.gather(self._cluster.together(translate))

        def score() -> tuple[float, str]:
            translations = [text for _, text in sorted(item for share in shares for item in share.items())]
            metric = sacrebleu.BLEU()
            return metric.corpus_score(translations, [references]).score, str(metric.get_signature())

        return self._cluster.from_chief(score)
