"""The training loop, for every workload."""

import math

from hvbench import units
from hvbench.errors import DIVERGED, Diverged
from hvbench.probe.step_timer import StepTimer
from hvbench.recording.recorder import Recorder
from hvbench.terminal import Progress
from hvbench.training.due import Due, due
from hvbench.training.evaluation.during_training import Evaluations
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.exchange.local_steps import Rounds
from hvbench.training.feed import Feed, training_stream
from hvbench.training.pace import Pace
from hvbench.training.preparation import Training
from hvbench.training.profiling import ProfileWindow
from hvbench.training.saving.during_training import Checkpoints
from hvbench.training.step import StepFunctions
from hvbench.training.step_result import StepResult
from hvbench.training.stopping import StopRequest

MAX_SKIPS_IN_A_ROW = 10


class Loop:
    def __init__(
        self,
        training: Training,
        *,
        functions: StepFunctions,
        timer: StepTimer,
        recorder: Recorder,
        checkpoints: Checkpoints,
        evaluations: Evaluations,
        stop: StopRequest,
    ) -> None:
        self._training = training
        self._config = training.config
        self._counters = training.state.counters
        self._functions = functions
        self._timer = timer
        self._recorder = recorder
        self._checkpoints = checkpoints
        self._evaluations = evaluations
        self._stop = stop
        self._first_step = self._counters.step
        self._pace = Pace(self._config.is_text)
        self._graphs_seen = 0
        self._skips_in_a_row = 0

    def run(self) -> bool:
        """Trains, saves and evaluates. Returns whether the run is complete, and not only stopped."""
        config = self._config
        group = self._training.group
        with (
            Progress("step", config.steps, every_s=config.log_every_s, shown=group.is_chief) as progress,
            ProfileWindow(config, self._recorder.profile_folder, group.is_chief) as profile,
            Feed(training_stream(config, group, self._training.train_split), self._counters) as feed,
        ):
            is_complete = self._counters.step == config.steps or self._take_steps(feed, profile, progress)

        self._recorder.sample_now()
        if is_complete and config.target.budget_s and self._training.target.is_out_of_time():
            self._recorder.announce(f"The budget of {units.duration(config.target.budget_s)} is used up.")
        if config.saves(stopped=not is_complete):
            self._checkpoints.save(wait=True)
        if config.evaluates and is_complete:
            self._evaluations.evaluate_finally()
        return is_complete

    def _take_steps(self, feed: Feed, profile: ProfileWindow, progress: Progress) -> bool:
        """Returns True when the run is complete, and False when it was stopped."""
        timer = self._timer
        submission = self._training.submission
        timer.skip_pause()
        while True:
            timer.begin()
            profile.before_step(self._counters.step)
            epoch = self._training.epochs_done
            timer.lap("other_s")
            result = submission.step(feed, self._signals) if submission else self._step(feed)
            self._counters.step += 1
            ends_epoch = self._training.epochs_done > epoch
            to_do = due(self._config, result, steps_done=self._counters.step, ends_epoch=ends_epoch)
            if submission and (to_do.validate or (to_do.finish and self._config.evaluates)):
                submission.prepare_for_evaluation()  # On the clock, as in AlgoPerf.
            timer.lap("update_s")  # The update is the last thing that either kind of step does.

            self._record(result, progress, to_do.is_last)
            self._require_no_divergence(result, to_do.is_last)
            if to_do.end_epoch:
                self._evaluations.end_epoch(self._functions.take_training_tally())
            if to_do.save or to_do.validate:
                self._pause_for(to_do)
                if self._training.target.ends_run:
                    return True
            if to_do.is_last:
                return to_do.finish

    def _step(self, feed: Feed) -> StepResult:
        """One step by an update rule."""
        functions = self._functions
        timer = self._timer
        inputs = feed.take()
        timer.lap("input_s")

        loss_sum = functions.compute(inputs)  # Forward and backward.
        timer.lap("compute_s")

        gradients = functions.sum_over_ranks(self._signals(loss_sum))  # The exchange.
        timer.lap("wait_s")

        computed = [inputs]
        if self._training.state.rule.takes_second_gradient:  # As SAM does, a little uphill of the weights.
            functions.ascend(gradients.buckets, gradients.factors)
            timer.lap("update_s")
            functions.compute(inputs, measures=False)
            computed.append(inputs)
            timer.lap("compute_s")
            gradients = gradients.replaced_by(functions.sum_over_ranks(Signals()))
            timer.lap("wait_s")

        learning_rate = self._config.schedule.rate(self._counters.step, self._training.global_batch)
        loss_scale = functions.loss_scale
        norm = functions.update(gradients.buckets, learning_rate, gradients.factors)  # The update.
        exchanged_bytes = gradients.exchanged_bytes + functions.take_bytes_of_the_rule()
        updates = self._counters.step + 1
        memory = self._training.state.exchange_memory
        if isinstance(memory, Rounds):  # Under local steps, the exchange is of the weights.
            exchanged_bytes += memory.after_step(updates, timer)
        if self._training.table_refresh:
            self._training.table_refresh.after_update(updates, self._counters.data_position, gradients.missed_labels)
        has_exact_norm = all(factors.is_dense for factors in gradients.factors.values())
        return StepResult(
            inputs=inputs,
            computed=computed,
            loss_sum=loss_sum,
            signals=gradients.signals,
            skipped=not math.isfinite(norm),
            exchanged_bytes=exchanged_bytes,
            overlap=gradients.overlap,
            loss_scale=loss_scale,
            gradient_norm=norm if has_exact_norm else None,
            learning_rate=learning_rate,
        )

    def _signals(self, loss_sum: float) -> Signals:
        """What this rank sends beside its gradients."""
        target = self._training.target
        is_chief = self._training.group.is_chief
        return Signals(
            loss_sum=loss_sum,
            # A background save that failed also stops the run. The final save then raises its error on all ranks.
            stop=self._checkpoints.has_failed() or self._stop.is_set(),
            evaluate=is_chief and target.is_evaluation_due(self._timer.step_s),
            out_of_time=is_chief and target.is_out_of_time(self._timer.step_s),
        )

    def _record(self, step: StepResult, progress: Progress, is_last: bool) -> None:
        """Writes the step's row, charges its time to the budget, and shows the progress."""
        xla_compiled = None
        if self._training.state.workload.kernels.compiles_each_shape:
            xla_compiled = int(len(self._functions.graphs_run) > self._graphs_seen)
            self._graphs_seen = len(self._functions.graphs_run)
            self._record_stock_if_xla_is_bypassed()
        self._timer.end(**self._figures(step), xla_compiled=xla_compiled)
        self._training.target.spent_s += self._timer.step_s

        is_first = self._counters.step == self._first_step + 1  # The first step also optimises the graphs.
        pace = self._pace.add(step, self._timer.step_s, is_warm_up=is_first or bool(xla_compiled))
        progress.update(self._counters.step, pace, always_print=is_first or is_last)

    def _figures(self, step: StepResult) -> dict[str, float | None]:
        """The step's columns that are not timed."""
        figures: dict[str, float | None] = {
            "examples": step.inputs.examples,
            "target_tokens": step.inputs.loss_terms if self._config.is_text else None,
            "exchanged_bytes": step.exchanged_bytes,
            "learning_rate": step.learning_rate,
            "gradient_norm": step.gradient_norm,
            "loss_scale": step.loss_scale,
            "skipped": int(step.skipped),
        }
        if step.computed:
            workload = self._training.state.workload
            figures["flops"] = sum(workload.flops(batch) for inputs in step.computed for batch in inputs.passes)
        if step.loss_sum is not None:
            figures["loss"] = step.loss_sum / step.inputs.loss_terms
            figures["global_loss"] = step.signals.loss_sum / step.inputs.global_loss_terms
        if step.overlap:
            figures["overlap_s"] = step.overlap.in_flight_s
            figures["overlap_window_s"] = step.overlap.window_s
            figures["overlap_cpu_s"] = step.overlap.cpu_s
        return figures

    def _record_stock_if_xla_is_bypassed(self) -> None:
        submission = self._training.submission
        launch = self._recorder.launch
        if submission and submission.has_differentiated_model_fn and launch.kernels == "xla":
            launch.kernels = "stock"
            self._recorder.update_manifest()
            self._recorder.announce("XLA compiles workload.gradients but not model_fn, so this run has stock kernels.")

    def _require_no_divergence(self, step: StepResult, is_last: bool) -> None:
        if not step.is_diverging:
            self._skips_in_a_row = 0
            return
        self._skips_in_a_row += 1
        if self._skips_in_a_row == MAX_SKIPS_IN_A_ROW or is_last:
            raise Diverged(
                f"{DIVERGED}: from step {self._counters.step - self._skips_in_a_row:,} on, gradients were NaN or "
                "infinite. Lower schedule.learning_rate, or set optimizer.clip_norm."
            )

    def _pause_for(self, to_do: Due) -> None:
        """Saves and validates between two steps, off their clock."""
        self._recorder.sample_now()
        if to_do.save:
            self._checkpoints.save(wait=not self._config.checkpoint.background)
        if to_do.validate:
            self._evaluations.validate()
        self._recorder.sample_now()
        self._timer.skip_pause()
