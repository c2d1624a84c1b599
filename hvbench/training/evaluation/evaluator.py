"""Scoring a split. Every rank takes a share, and the sums are added, so the result is that of one rank."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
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
    """An evaluation was given up. `Evaluator.score` raises it on all ranks together."""


class Evaluator:
    def __init__(
        self, group: HorovodRanks, workload: Workload, config: EvalConfig, vocabulary: Vocabulary | None
    ) -> None:
        self._group = group
        self._workload = workload
        self._config = config
        self._graphs: dict[bool, Callable[[Inputs], dict[str, tf.Tensor]]] = {}
        self.is_unwanted: Callable[[], bool] = lambda: False
        """Asked after each batch. If it says yes on any rank, the evaluation is cut short."""
        self._translator = None
        if vocabulary and isinstance(workload, Transformer) and config.bleu != "never":
            self._translator = Translator(workload, vocabulary, config)

    def score(self, split: Split, with_bleu: bool, at_most: int | None = None) -> Scores:
        """Scores the split, or its first `at_most` examples. Collective."""
        group = self._group
        count = min(len(split), at_most or len(split))
        by_length = np.argsort(split.loss_terms(np.arange(count)), kind="stable")
        share = by_length[group.rank :: group.size]
        tally = self._on_all_ranks("Evaluating", len(share), functools.partial(self._tally, split, share))
        scores = dataclasses.replace(scores_of(group.all_gather(tally)), through_tables=self._workload.through_tables)
        if with_bleu and isinstance(split, TokenPairs):
            return self._with_bleu(scores, split, share)
        return scores

    def _terms(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        workload = self._workload
        # A network's evaluation changes when its sparse inference begins, and then needs a graph of its own.
        if workload.infers_sparsely not in self._graphs:
            graph = tf.function(workload.score_terms, input_signature=[workload.input_spec], autograph=False)
            self._graphs[workload.infers_sparsely] = graph
        return self._graphs[workload.infers_sparsely](inputs)

    def _on_all_ranks(self, verb: str, examples: int, work: Callable[[Progress], Result]) -> Result:
        """Runs `work` under a progress bar. If it is cut short on any rank, that is raised on all."""

        def check() -> None:
            if self.is_unwanted():
                raise CutShort

        def attempt() -> Result | None:
            progress = Progress(f"{verb} rank 0's share", examples, shown=self._group.is_chief, on_update=check)
            try:
                with progress:
                    return work(progress)
            except CutShort:
                return None

        result = self._group.run_on_all_ranks(attempt)
        if self._group.count(result is None):
            raise CutShort
        assert result is not None
        return result

    def _tally(self, split: Split, share: np.ndarray, progress: Progress) -> Tally:
        tally = Tally()
        for start in range(0, len(share), self._config.batch_size):
            progress.update(start)
            indices = share[start : start + self._config.batch_size]
            terms = self._terms(self._workload.inputs(split.batch(indices)))
            tally.add(len(indices), int(split.loss_terms(indices).sum()), terms)
        return tally

    def _with_bleu(self, scores: Scores, split: TokenPairs, share: np.ndarray) -> Scores:
        """Adds BLEU, if there is a vocabulary to translate with and the split has references."""
        translator = self._translator
        references = split.references
        if translator is None or references is None:
            return scores

        def translate(progress: Progress) -> dict[int, str]:
            return dict(zip(share.tolist(), translator.translate(split.sources(share), progress), strict=True))

        shares = self._group.gather(self._on_all_ranks("Translating", len(share), translate))

        def score() -> tuple[float, str]:
            import sacrebleu  # Only one rank of a job that translates needs it.

            by_index: dict[int, str] = {}
            for translated in shares:
                by_index |= translated
            translations = [by_index[index] for index in sorted(by_index)]
            metric = sacrebleu.BLEU()
            bleu = metric.corpus_score(translations, [references[: len(translations)]])
            return bleu.score, str(metric.get_signature())

        bleu, signature = self._group.from_chief(score)
        return dataclasses.replace(scores, bleu=bleu, bleu_signature=signature)
