"""The evaluations of a launch: which splits are scored, and what follows from their scores."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from hvbench.probe.step_timer import EVALUATING, StepTimer
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.evaluation.evaluator import CutShort, Evaluator
from hvbench.training.evaluation.scores import Scores, Tally, scores_of
from hvbench.training.preparation import Training
from hvbench.training.saving.during_training import Checkpoints


class Evaluations:
    """All methods are collective. `is_stopping` says whether the user has asked any rank to stop."""

    def __init__(
        self,
        training: Training,
        *,
        recorder: Recorder,
        timer: StepTimer,
        checkpoints: Checkpoints,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._training = training
        self._config = training.config
        self._counters = training.state.counters
        self._recorder = recorder
        self._timer = timer
        self._checkpoints = checkpoints
        self._is_stopping = is_stopping
        self._evaluator = Evaluator(training.group, training.state.workload, self._config.eval, training.vocabulary)
        self._scored_steps: dict[str, int] = {}
        self.latest: dict[str, Scores] = {}
        """The last scores of each split."""

    def end_epoch(self, tally: Tally) -> None:
        """Records an epoch's scores. `tally` has this rank's batches of this launch, as they were trained on."""
        training = self._training
        tallies = training.group.all_gather(tally)
        if "loss" not in tallies[0].sums:
            return
        scores = scores_of(tallies)
        self._record("train", scores, self._recorder.clock.now_s(), duration_s=None)
        missed_examples = len(training.train_split) - scores.examples
        part = ""
        if self._config.batch.size and missed_examples >= training.global_batch:
            part = f", on its last {scores.examples:,} examples"
        self._recorder.announce(f"Epoch {training.epochs_done:,}, in training{part}: {scores}")

    def validate(self) -> None:
        """The evaluation between two steps. A request to stop cuts it short, unless it is an epoch's."""
        config = self._config.eval
        splits = ["validation"]
        if config.test == "always" or self._training.target.awaits("test"):
            splits.append("test")
        if not config.every_epoch:
            self._evaluator.is_unwanted = self._is_stopping
        try:
            self._evaluate(splits, with_bleu=config.bleu == "always", is_final=False)
        except CutShort:
            self._recorder.announce(f"Stopping, without the evaluation at step {self._counters.step:,}.")
        self._evaluator.is_unwanted = lambda: False

    def evaluate_finally(self) -> None:
        """The evaluation that ends a run: of both splits, whole, and with BLEU."""
        self._evaluate(["validation", "test"], with_bleu=True, is_final=True)

    def _evaluate(self, splits: list[str], *, with_bleu: bool, is_final: bool) -> None:
        step = self._counters.step
        test_limit = self._test_limit()
        adds_bleu = with_bleu and self._config.is_text and self._config.eval.bleu == "final"
        with self._weights_to_score():
            for split in splits:
                if split not in self._training.dataset.splits:
                    continue
                limit = test_limit if split == "test" else None
                # A run that reaches its target ends on the step that was just scored.
                if self._scored_steps.get(split) == step and not adds_bleu and not limit:
                    continue
                self._scored_steps[split] = step
                self._score(split, with_bleu, at_most=None if is_final else limit)

    def _test_limit(self) -> int | None:
        """How many examples of the test split are scored between two steps. None for all."""
        config = self._config.eval
        # A target is met by the whole split, not by its first batches.
        if not config.max_test_batches or self._training.target.awaits("test"):
            return None
        return config.max_test_batches * config.batch_size

    @contextlib.contextmanager
    def _weights_to_score(self) -> Iterator[None]:
        """Some rules give other weights as their result than those that they train, such as an average."""
        if self._training.submission:
            self._training.submission.require_same_weights_on_all_ranks()
            yield
            return
        state = self._training.state
        with state.exchange_memory.common_weights():
            state.rule.use_result()
            yield
            state.rule.use_training_weights()

    def _score(self, split: str, with_bleu: bool, at_most: int | None) -> None:
        training = self._training
        examples = training.dataset.splits[split]
        self._timer.phase = EVALUATING
        started_s = self._recorder.clock.now_s()
        scores = self._evaluator.score(examples, with_bleu, at_most)
        self.latest[split] = scores
        self._record(split, scores, started_s, duration_s=self._recorder.clock.now_s() - started_s)

        synthetic = "  (synthetic data)" if training.dataset.facts.synthetic else ""
        part = f", on its first {scores.examples:,} examples" if scores.examples < len(examples) else ""
        self._recorder.announce(f"{split} at step {self._counters.step:,}{part}: {scores}{synthetic}")
        news = training.target.judge(split, scores)
        if news:
            self._recorder.announce(news)
        if split == "validation":
            if training.submission:
                training.submission.note_validation(scores)
            if self._config.saves():
                self._checkpoints.save_if_best(scores.loss)

    def _record(self, split: str, scores: Scores, time_s: float, duration_s: float | None) -> None:
        if self._training.group.is_chief:
            row = {"time_s": time_s, "duration_s": duration_s, "step": self._counters.step, "split": split}
            self._recorder.record(tables.EVALUATIONS, dataclasses.asdict(scores) | row)
