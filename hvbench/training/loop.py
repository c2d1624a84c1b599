"""The training loop, for every workload."""

import dataclasses
import functools
from collections import deque
from dataclasses import dataclass, field

from hvbench import units
from hvbench.config.run import RunConfig
from hvbench.data.splits import Dataset
from hvbench.errors import DIVERGED, Diverged
from hvbench.recording.fault_detector import SAVING
from hvbench.recording.heartbeat import Heartbeat
from hvbench.recording.recorder import Recorder
from hvbench.recording.stopwatch import Stopwatch
from hvbench.rundir import tables
from hvbench.terminal import Progress
from hvbench.training.algorithm import Algorithm, StepResult
from hvbench.training.evaluation.evaluator import CutShort, Evaluator
from hvbench.training.evaluation.scores import Scores, Tally, scores_of
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.feed import Feed, training_stream
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.profiling import ProfileWindow
from hvbench.training.replicas import repair_drift
from hvbench.training.saving.queue import SaveQueue
from hvbench.training.saving.saver import Saver
from hvbench.training.state import TrainingState
from hvbench.training.stopping import StopRequest
from hvbench.training.target import TargetTracker

MAX_SKIPS_IN_A_ROW = 10
_PACE_STEPS, _MOST_NOTES = 20, 5


@dataclass
class Loop:
    config: RunConfig
    group: HorovodRanks
    dataset: Dataset
    state: TrainingState
    algorithm: Algorithm
    target: TargetTracker
    evaluator: Evaluator
    saver: Saver
    saves: SaveQueue
    recorder: Recorder
    stop: StopRequest
    lifeline: Heartbeat
    scores: dict[str, Scores] = field(default_factory=dict)
    """The latest, by split."""
    _scored_steps: dict[str, int] = field(default_factory=dict)
    finished: bool = False
    """It took all its steps, reached its target or used up its budget."""

    def run(self) -> None:
        config, group, counters, recorder = self.config, self.group, self.state.counters, self.recorder
        train = self.dataset.splits["train"]
        stream = training_stream(config, group, train)
        progress = Progress("step", config.steps, every_s=config.log_every_s, shown=group.is_chief)
        pace, first_step, skips_in_a_row, last = _Pace(config.is_text), counters.step, 0, False

        profile = ProfileWindow(config, recorder.profile_folder, group.is_chief)
        self.finished = counters.step == config.steps
        with progress, profile, Feed(stream, counters) as feed:
            started_s = recorder.clock.now_s()
            while not (last or self.finished):
                # Each step starts when the last one ended, so the phases add up to the wall clock.
                watch, self.lifeline.step = (
                    Stopwatch(recorder.clock.now_s, started_s, self.lifeline.lapped),
                    counters.step,
                )
                profile.before_step(counters.step)
                epoch = counters.data_position // len(train)
                watch.lap("other_s")
                graphs_before = len(self.algorithm.functions.graphs_run)
                result = self.algorithm.step(feed, watch, functools.partial(self._own_signals, watch))
                columns, signals = self._columns(result), result.signals
                if self.state.workload.kernels.compiles_each_shape:
                    columns["xla_compiled"] = int(len(self.algorithm.functions.graphs_run) > graphs_before)
                    self._record_stock_if_xla_is_bypassed()
                counters.step += 1
                self.finished = counters.step == config.steps or bool(signals.out_of_time) or self.algorithm.is_done
                # A stop waits for a step that is not skipped, so that what it saves is sound.
                last = self.finished or (bool(signals.stop) and not _is_diverging(result))
                ends_epoch = config.eval.every_epoch and counters.data_position // len(train) > epoch
                is_due = ends_epoch if config.eval.every_epoch else counters.step % config.eval.every_steps == 0
                is_due = bool(signals.evaluate) if config.target.eval_period_s else is_due
                # A stop waits for no evaluation, unless an epoch would be left without its own.
                validates = config.evaluates and is_due and not (self.finished or _is_diverging(result))
                validates &= ends_epoch or not last
                if validates or (config.evaluates and self.finished):
                    self.algorithm.prepare_for_evaluation()
                started_s = watch.lap("update_s")

                recorder.record(tables.STEPS, watch.row | columns)
                self.lifeline.longest_step_s = max(self.lifeline.longest_step_s, watch.row["step_s"])
                self.target.spent_s += watch.row["step_s"]
                if counters.step - first_step <= tables.MAX_WARMUP_STEPS:
                    recorder.sample_now()
                if signals.ship_records:
                    recorder.ship()
                # The first step also optimises the graphs.
                is_warm_up = counters.step == first_step + 1 or bool(columns.get("xla_compiled"))
                detail = pace.add(result, watch.row["step_s"], is_warm_up)
                progress.update(counters.step, detail, always_print=last or counters.step == first_step + 1)

                skips_in_a_row = skips_in_a_row + 1 if _is_diverging(result) else 0
                if skips_in_a_row == MAX_SKIPS_IN_A_ROW or (last and skips_in_a_row):
                    raise Diverged(
                        f"{DIVERGED}: from step {counters.step - skips_in_a_row:,} on, gradients were NaN or "
                        "infinite. Lower schedule.learning_rate, or set optimizer.clip_norm."
                    )
                if ends_epoch:
                    self._end_epoch(counters.data_position // len(train))
                if (validates or not last) and not skips_in_a_row and self._periodic_work(validates):
                    started_s, self.finished = recorder.clock.now_s(), self.target.is_won

        recorder.sample_now()
        if self.finished and config.target.budget_s and self.target.is_out_of_time(0):
            recorder.announce(f"The budget of {units.duration(config.target.budget_s)} is used up.")
        if config.saves(stopped=not self.finished):
            self._save(wait=True)
        if config.evaluates and self.finished:
            self._evaluate(["validation", "test"], with_bleu=True, is_final=True)

    def _own_signals(self, watch: Stopwatch, loss_sum: float) -> Signals:
        # The last save, which a stop leads to, raises a failed one's error on all ranks.
        wants_to_stop, so_far_s = self.saves.has_failed() or self.stop.is_set(), watch.row["step_s"]
        by_the_clock = (
            (self.target.is_due(so_far_s), self.target.is_out_of_time(so_far_s)) if self.group.is_chief else ()
        )
        return Signals(loss_sum, wants_to_stop, self.recorder.wants_to_ship(), *by_the_clock)

    def _columns(self, result: StepResult) -> dict[str, float | None]:
        inputs = result.inputs[0]
        return {
            "step": self.state.counters.step,
            "rank": self.group.rank,
            "examples": inputs.examples,
            "target_tokens": inputs.loss_terms if self.config.is_text else None,
            "flops": sum(self.state.workload.flops(batch) for own in result.inputs for batch in own.passes),
            "loss": result.loss_sum / inputs.loss_terms,
            "global_loss": result.signals.loss_sum / inputs.global_loss_terms,
            "skipped": int(result.skipped),
        } | result.columns

    def _record_stock_if_xla_is_bypassed(self) -> None:
        launch = self.recorder.launch
        if self.algorithm.bypasses_stages and launch.kernels == "xla":
            launch.kernels = "stock"
            self.recorder.update_manifest()
            self.recorder.announce("XLA compiles workload.gradients but not model_fn, so this run has stock kernels.")

    def _end_epoch(self, number: int) -> None:
        """Its scores are of the batches as they were trained on, in this launch."""
        functions = self.algorithm.functions
        tallies, functions.training_tally = self.group.all_gather(functions.training_tally), Tally()
        if "loss" in tallies[0].sums:
            scores = scores_of(tallies)
            self._record_scores("train", scores, self.recorder.clock.now_s(), None)
            missed_examples = len(self.dataset.splits["train"]) - scores.examples
            part = ""
            if self.config.batch.size and missed_examples >= self.config.batch.global_amount(self.group.size):
                part = f", on its last {scores.examples:,} examples"
            self.recorder.announce(f"Epoch {number:,}, in training{part}: {scores}")

    def _periodic_work(self, validates: bool) -> bool:
        """Whether there was any."""
        config, step = self.config, self.state.counters.step
        save = config.saves() and step % config.checkpoint.every_steps == 0
        if not (save or validates):
            return False
        self.recorder.sample_now()
        if save:
            self._save(wait=not config.checkpoint.background)
        if validates:
            with_test = config.eval.test == "always" or self.target.awaits("test")
            self.evaluator.is_unwanted = lambda: self.lifeline.is_stopping and not config.eval.every_epoch
            try:
                self._evaluate(["validation", *["test"] * with_test], config.eval.bleu == "always", is_final=False)
            except CutShort:
                self.recorder.announce(f"Stopping, without the evaluation at step {step:,}.")
            self.evaluator.is_unwanted = lambda: False
        self.recorder.sample_now()
        return True

    def _save(self, wait: bool) -> None:
        self.lifeline.phase = SAVING
        # Under a submission it is the submission's mistake, which evaluation names.
        if self.config.optimizer.name != "submission" and (drift := repair_drift(self.group, self.state)):
            self.recorder.announce(f"Warning: {drift}")
            self.recorder.launch.notes[_MOST_NOTES - 1 :] = []
            self.recorder.launch.notes.append(drift)
        self.saves.save(self.saver.save, wait)

    def _evaluate(self, splits: list[str], with_bleu: bool, is_final: bool) -> None:
        step, config = self.state.counters.step, self.config.eval
        test_limit = config.max_test_batches and config.max_test_batches * config.batch_size
        if self.target.awaits("test"):  # A target is met by the whole split, not by its first batches.
            test_limit = None
        with self.algorithm.evaluating():
            for split in (split for split in splits if split in self.dataset.splits):
                # A run that reaches its target ends on the step that was just scored.
                lacks_bleu = with_bleu and self.config.is_text and config.bleu == "final"
                is_limited = split == "test" and bool(test_limit)
                if self._scored_steps.get(split) != step or lacks_bleu or is_limited:
                    self._scored_steps[split] = step
                    self._score(split, with_bleu, test_limit if is_limited and not is_final else None)

    def _record_scores(self, split: str, scores: Scores, time_s: float, duration_s: float | None) -> None:
        if self.group.is_chief:
            row = {"time_s": time_s, "duration_s": duration_s, "step": self.state.counters.step, "split": split}
            self.recorder.record(tables.EVALUATIONS, dataclasses.asdict(scores) | row)

    def _score(self, split: str, with_bleu: bool, at_most: int | None) -> None:
        self.lifeline.phase = "evaluation"
        started_s, examples = self.recorder.clock.now_s(), self.dataset.splits[split]
        scores = self.scores[split] = self.evaluator.score(examples, with_bleu, at_most)
        self._record_scores(split, scores, started_s, self.recorder.clock.now_s() - started_s)
        synthetic = "  (synthetic data)" if self.dataset.facts.synthetic else ""
        part = f", on its first {scores.examples:,} examples" if scores.examples < len(examples) else ""
        self.recorder.announce(f"{split} at step {self.state.counters.step:,}{part}: {scores}{synthetic}")
        if news := self.target.judge(split, scores):
            self.recorder.announce(news)
        if split == "validation":
            self.algorithm.evaluated(scores)
        if split == "validation" and self.config.saves():
            self.lifeline.phase = SAVING
            is_best = functools.partial(self.saver.is_best, scores.loss)
            self.saves.save(functools.partial(self.saver.save_best, scores.loss), wait=True, only_if=is_best)


def _is_diverging(result: StepResult) -> bool:
    """In float16 an overflow is expected until the loss scale has come down."""
    return result.skipped and (result.columns.get("loss_scale") or 1) == 1


class _Pace:
    """The progress line: means over the last steps, for all ranks together."""

    def __init__(self, is_text: bool) -> None:
        self._unit = "target tokens/s" if is_text else "examples/s"
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=_PACE_STEPS)
        self._last_was_warm_up = False

    def add(self, result: StepResult, step_s: float, is_warm_up: bool) -> str:
        if self._last_was_warm_up:
            self._recent.pop()
        self._last_was_warm_up = is_warm_up
        self._recent.append((result.signals.loss_sum, result.inputs[0].global_loss_terms, step_s))
        loss, terms, seconds = map(sum, zip(*self._recent, strict=True))
        rate = result.columns.get("learning_rate")
        parts = [
            f"loss {loss / terms:.4f}" if result.columns.get("loss", 0) is not None else "",
            "" if rate is None else f"rate {rate:.2e}",
            f"{units.duration(seconds / len(self._recent))}/step",
            f"{units.figure(terms / seconds)} {self._unit}",
        ]
        return "  ".join(filter(None, parts))
