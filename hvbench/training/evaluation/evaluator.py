"""Scoring a split. Every rank takes a share, and the sums are added, so the result is that of one rank."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np
import sacrebleu
import tensorflow as tf

from hvbench.config.run import EvalConfig
from hvbench.data.splits import Split
from hvbench.data.token_pairs import TokenPairs
from hvbench.data.vocabulary import Vocabulary
from hvbench.recording.rank_group import Result
from hvbench.terminal import Progress
from hvbench.training.evaluation.scores import Scores, Tally, scores_of
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.workloads.base import Inputs, Workload
from hvbench.workloads.transformer.model import Transformer
from hvbench.workloads.transformer.translator import Translator


class CutShort(Exception):
    """Leaves `Evaluator.score` on all ranks together."""


class Evaluator:
    def __init__(
        self, group: HorovodRanks, workload: Workload, config: EvalConfig, vocabulary: Vocabulary | None
    ) -> None:
        self._group, self._workload, self._config = group, workload, config
        self._graphs: dict[bool, Callable[[Inputs], dict[str, tf.Tensor]]] = {}
        self.is_unwanted: Callable[[], bool] = lambda: False
        """Asked after each batch."""
        self._translator = None
        if vocabulary and isinstance(workload, Transformer) and config.bleu != "never":
            self._translator = Translator(workload, vocabulary, config)

    def score(self, split: Split, with_bleu: bool, at_most: int | None = None) -> Scores:
        """Of the first `at_most` examples."""
        group, everything = self._group, np.arange(min(len(split), at_most or len(split)))
        own = np.argsort(split.loss_terms(everything), kind="stable")[group.rank :: group.size]
        scores = scores_of(
            group.all_gather(self._share("Evaluating", own, lambda shown: self._tally(split, own, shown)))
        )
        bleu, signature = self._bleu(split, own) if with_bleu and isinstance(split, TokenPairs) else (None, None)
        through_tables = self._workload.through_tables
        return dataclasses.replace(scores, bleu=bleu, bleu_signature=signature, through_tables=through_tables)

    def _terms(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        workload = self._workload
        # A network's evaluation changes when its sparse inference begins, and then needs a graph of its own.
        if workload.infers_sparsely not in self._graphs:
            graph = tf.function(workload.score_terms, input_signature=[workload.input_spec], autograph=False)
            self._graphs[workload.infers_sparsely] = graph
        return self._graphs[workload.infers_sparsely](inputs)

    def _share(self, verb: str, own: np.ndarray, work: Callable[[Progress], Result]) -> Result:
        def check() -> None:
            if self.is_unwanted():
                raise CutShort

        def attempt() -> list[Result]:
            progress = Progress(f"{verb} rank 0's share", len(own), shown=self._group.is_chief, on_update=check)
            with contextlib.suppress(CutShort), progress:
                return [work(progress)]
            return []

        if self._group.count(not (done := self._group.run_on_all_ranks(attempt))):
            raise CutShort
        return done[0]

    def _tally(self, split: Split, indices: np.ndarray, progress: Progress) -> Tally:
        tally = Tally()
        for start in range(0, len(indices), self._config.batch_size):
            progress.update(start)
            own = indices[start : start + self._config.batch_size]
            terms = self._terms(self._workload.inputs(split.batch(own)))
            tally.add(len(own), int(split.loss_terms(own).sum()), terms)
        return tally

    def _bleu(self, split: TokenPairs, own: np.ndarray) -> tuple[float | None, str | None]:
        translator, references = self._translator, split.references
        if translator is None or references is None:
            return None, None

        def translate(progress: Progress) -> dict[int, str]:
            return dict(zip(own.tolist(), translator.translate(split.sources(own), progress), strict=True))

        shares = self._group.gather(self._share("Translating", own, translate))

        def score() -> tuple[float, str]:
            translations = [text for _, text in sorted(item for share in shares for item in share.items())]
            metric = sacrebleu.BLEU()
            return metric.corpus_score(translations, [references[: len(translations)]]).score, str(
                metric.get_signature()
            )

        return self._group.from_chief(score)
