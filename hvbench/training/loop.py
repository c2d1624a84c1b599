"""The training loop, for every workload."""

import dataclasses
import functools
import math
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from hvbench import units
from hvbench.config.run import RunConfig
from hvbench.data.batching import BatchStream, StepInput
from hvbench.data.splits import Dataset
from hvbench.errors import RunFailed
from hvbench.recording.recorder import Recorder
from hvbench.recording.stopwatch import Stopwatch
from hvbench.rundir import tables
from hvbench.terminal import Progress
from hvbench.training.cluster import Cluster
from hvbench.training.evaluation import Evaluator, Scores
from hvbench.training.exchange import Signals
from hvbench.training.profiling import ProfileWindow
from hvbench.training.save_queue import SaveQueue
from hvbench.training.saving import Saver
from hvbench.training.state import TrainingState
from hvbench.training.step import StepFunctions
from hvbench.training.stopping import StopRequest

MAX_SKIPS_IN_A_ROW = 10
_PACE_STEPS = 20


@dataclass
class Loop:
    config: RunConfig
    cluster: Cluster
    dataset: Dataset
    state: TrainingState
    functions: StepFunctions
    evaluator: Evaluator
    saver: Saver
    saves: SaveQueue
    recorder: Recorder
    stop: StopRequest
    scores: dict[str, Scores] = field(default_factory=dict)
    """The latest, by split."""

    def run(self) -> None:
        config, cluster, counters, recorder = self.config, self.cluster, self.state.counters, self.recorder
        train, on_cpu = self.dataset.splits["train"], cluster.device.kind == "cpu"
        stream = BatchStream(train, config.batch, config.seed, cluster.rank, cluster.size, on_cpu)
        global_batch = config.batch.global_amount(cluster.size)
        progress = Progress("step", config.steps, every_s=config.log_every_s, shown=cluster.is_chief)
        pace, first_step, skips_in_a_row, stopping = _Pace(config.is_text), counters.step, 0, False

        self.functions.foresee(stream.steps_from(counters.data_position))
        profile = ProfileWindow(config, recorder.profile_folder, cluster.is_chief)
        with progress, profile, ThreadPoolExecutor(1) as loader:
            upcoming = loader.submit(stream.at, counters.data_position)
            started_s = recorder.clock.now_s()
            while counters.step < config.steps and not stopping:
                # Each step starts when the last one ended, so the phases add up to the wall clock.
                watch = Stopwatch(recorder.clock.now_s, started_s)
                profile.before_step(counters.step)
                watch.lap("other_s")
                inputs = upcoming.result()
                upcoming = loader.submit(stream.at, counters.data_position + inputs.global_examples)
                watch.lap("input_s")
                loss_sum = self.functions.compute(inputs)
                watch.lap("compute_s")
                # The last save, which a stop leads to, raises a failed one's error on all ranks.
                wants_to_stop = self.saves.has_failed() or self.stop.is_set()
                own_signals = Signals(loss_sum, wants_to_stop, recorder.wants_to_ship())
                gradients, signals = self.functions.exchange.finish(own_signals)
                watch.lap("wait_s")
                learning_rate, loss_scale = config.schedule.rate(counters.step, global_batch), self.functions.loss_scale
                gradient_norm = self.functions.update(gradients, learning_rate)
                del gradients
                started_s = watch.lap("update_s")

                skipped = not math.isfinite(gradient_norm)
                results = {
                    "loss": loss_sum / inputs.loss_terms,
                    "global_loss": signals.loss_sum / inputs.global_loss_terms,
                    "learning_rate": learning_rate,
                    "gradient_norm": gradient_norm,
                    "loss_scale": loss_scale,
                    "skipped": int(skipped),
                }
                recorder.record(tables.STEPS, watch.row | self._work_done(inputs) | results)
                counters.step += 1
                counters.data_position += inputs.global_examples
                if counters.step - first_step <= tables.MAX_WARMUP_STEPS:
                    recorder.sample_now()
                if signals.ship_records:
                    recorder.ship()
                stopping = bool(signals.stop)
                last = stopping or counters.step == config.steps
                detail = pace.add(inputs, signals.loss_sum, learning_rate, watch.row["step_s"])
                progress.update(counters.step, detail, always_print=last or counters.step == first_step + 1)

                # In float16 an overflow is expected until the loss scale has come down.
                skips_in_a_row = skips_in_a_row + 1 if skipped and (loss_scale or 1) == 1 else 0
                if skips_in_a_row == MAX_SKIPS_IN_A_ROW or (last and skips_in_a_row):
                    raise RunFailed(
                        f"Training diverged: from step {counters.step - skips_in_a_row:,} on, gradients were NaN or "
                        "infinite. Lower schedule.learning_rate, or set optimizer.clip_norm."
                    )
                if not last and not skips_in_a_row and self._periodic_work():
                    started_s = recorder.clock.now_s()

        recorder.sample_now()
        if config.saves(stopped=counters.step < config.steps):
            self.saves.save(self.saver.save, wait=True)
        if config.evaluates and counters.step == config.steps:
            self._evaluate("validation", with_bleu=True)
            self._evaluate("test", with_bleu=True)

    def _work_done(self, inputs: StepInput) -> dict[str, float | None]:
        return {
            "step": self.state.counters.step,
            "rank": self.cluster.rank,
            "examples": inputs.examples,
            "target_tokens": inputs.loss_terms if self.config.is_text else None,
            "exchanged_bytes": self.functions.exchange.bytes_per_step,
            **self.functions.exchange.overlap(),
            "flops": sum(map(self.state.workload.flops, inputs.passes)),
        }

    def _periodic_work(self) -> bool:
        """Whether there was any."""
        config, step = self.config, self.state.counters.step
        save = config.saves() and step % config.checkpoint.every_steps == 0
        validate = config.evaluates and step % config.eval.every_steps == 0
        if not (save or validate):
            return False
        self.recorder.sample_now()
        if save:
            self.saves.save(self.saver.save, wait=not config.checkpoint.background)
        if validate:
            self._evaluate("validation", with_bleu=config.eval.bleu == "always")
        if validate and config.eval.test == "always":
            self._evaluate("test", with_bleu=config.eval.bleu == "always")
        self.recorder.sample_now()
        return True

    def _evaluate(self, split: str, with_bleu: bool) -> None:
        if split not in self.dataset.splits:
            return
        started_s = self.recorder.clock.now_s()
        scores = self.scores[split] = self.evaluator.score(self.dataset.splits[split], with_bleu)
        if self.cluster.is_chief:
            row = dataclasses.asdict(scores)
            row.update(time_s=started_s, duration_s=self.recorder.clock.now_s() - started_s)
            row.update(step=self.state.counters.step, split=split)
            self.recorder.record(tables.EVALUATIONS, row)
        synthetic = "  (synthetic data)" if self.dataset.facts.synthetic else ""
        self.recorder.announce(f"{split} at step {self.state.counters.step:,}: {scores}{synthetic}")
        if split == "validation" and self.config.saves():
            is_best = functools.partial(self.saver.is_best, scores.loss)
            self.saves.save(functools.partial(self.saver.save_best, scores.loss), wait=True, only_if=is_best)


class _Pace:
    """The progress line: means over the last steps, for all ranks together."""

    def __init__(self, is_text: bool) -> None:
        self._unit = "target tokens/s" if is_text else "examples/s"
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=_PACE_STEPS)
        self._seen = 0

    def add(self, inputs: StepInput, loss_sum: float, learning_rate: float, step_s: float) -> str:
        self._seen += 1
        if self._seen == 2:
            self._recent.clear()  # The first step also optimises the graphs.
        self._recent.append((loss_sum, inputs.global_loss_terms, step_s))
        loss, terms, seconds = map(sum, zip(*self._recent, strict=True))
        return (
            f"loss {loss / terms:.4f}  rate {learning_rate:.2e}  {units.duration(seconds / len(self._recent))}/step  "
            f"{units.figure(terms / seconds)} {self._unit}"
        )
