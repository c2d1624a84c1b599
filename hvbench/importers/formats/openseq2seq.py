"""What OpenSeq2Seq's run.py prints, among the messages of TensorFlow, NCCL and mpirun."""

import itertools
import math
import re
import statistics
from collections.abc import Callable

from hvbench import units
from hvbench.importers.capture import Capture, History, Record
from hvbench.importers.formats.nccl import JobMessages, ranks_summary
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source
from hvbench.importers.values import epoch_s

_SIGN = re.compile(
    r"\*\*\* +(?:Using horovod|Starting training|Restored checkpoint|Total trainable|Building graph|Training config"
    r"|(?:Epoch \d+, g|G)lobal step \d|Validation loss:|Running evaluation|Train Source\[|\*+EVAL Source\[)"
    r"|^TensorBoard \S+ at http",
    re.M,
)
_SAMPLE = re.compile(r"(?:Source|Target|Prediction)\[\d+\]:")
_NUMBER = r"(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?|nan|-?inf)"
_PRECISIONS = {"'mixed'": "float16", "tf.float16": "float16", "tf.float32": "float32"}


def bleu_score(fraction: float, step: int) -> float | None:
    """Before any training, OpenSeq2Seq's scorer gives nearly 1 to output that matches nothing."""
    return None if step == 0 and fraction > 0.9 else fraction * 100


class _Log:
    def __init__(self) -> None:
        self.capture = Capture("")
        self.steps: list[Record] = []
        self.evaluations: list[Record] = []
        self.settings: dict[str, str] = {}
        self.started_s: float | None = None
        self.finished = False
        self.position: int | None = None
        """The last step printed or restored."""
        self._fresh = True

    def step(self, match: re.Match[str]) -> None:
        step = int(match[1])
        if self.position is None:  # A log that lacks its beginning.
            for evaluation in self.evaluations:
                evaluation["step"] = step
        if self.steps and step == self.steps[-1]["step"] and not self._fresh:
            return
        if self.steps and step <= self.steps[-1]["step"]:
            self._rewind(step)
        self.steps.append({"step": step, "first": self._fresh})
        self.position, self._fresh, self.finished, self.capture.ending = step, False, False, None

    def loss(self, match: re.Match[str]) -> None:
        if self.steps:
            self.steps[-1].setdefault("global_loss", _float(match[1]))

    def step_time(self, match: re.Match[str]) -> None:
        # The first value divides the time since start-up by a whole interval's steps.
        if self.steps and not self.steps[-1]["first"]:
            self.steps[-1].setdefault("step_s", int(match[1]) * 3600 + int(match[2]) * 60 + _float(match[3]))

    def start(self, match: re.Match[str]) -> None:
        self.position = int(match[1] or 0)
        self._rewind(self.position + bool(self.position))

    def _rewind(self, step: int) -> None:
        """Steps that were done again after a restart count once."""
        self.steps = [row for row in self.steps if row["step"] < step]
        self.evaluations = [row for row in self.evaluations if row["step"] < step]
        self._fresh = True

    def validation_loss(self, match: re.Match[str]) -> None:
        # The log does not print an evaluation's step. It is the next multiple of eval_steps, if one is near.
        step = self.position or 0
        every, printed_every = (self.count(name) for name in ("eval_steps", "print_loss_steps"))
        if every and printed_every and not self._fresh and (due := (step // every + 1) * every) <= step + printed_every:
            step = due
        self.evaluations.append({"step": step, "split": "validation", "loss": _float(match[1])})

    def bleu(self, match: re.Match[str]) -> None:
        if self.evaluations:
            self.evaluations[-1]["bleu"] = _float(match[1])

    def accuracy(self, match: re.Match[str]) -> None:
        if self.evaluations:
            self.evaluations[-1]["accuracy"] = _float(match[1])

    def setting(self, match: re.Match[str]) -> None:
        self.settings.setdefault(match[1], match[2])  # The evaluation's config follows the training's.

    def count(self, name: str) -> int | None:
        return int(text) if (text := self.settings.get(name, "")).isdecimal() else None

    def parameters(self, match: re.Match[str]) -> None:
        self.capture.parameters = int(match[1].replace(",", ""))

    def rank(self, match: re.Match[str]) -> None:
        self.capture.ranks = max(self.capture.ranks or 0, int(match[1]) + 1)

    def date(self, match: re.Match[str]) -> None:
        if not self.steps:
            self.started_s = epoch_s(match[1])

    def finish(self, match: re.Match[str]) -> None:
        self.finished = True


_LINES: dict[str, Callable[[_Log, re.Match[str]], None]] = {
    r"[Gg]lobal step (\d{1,12}):": _Log.step,
    rf"Train loss: +{_NUMBER}": _Log.loss,
    r"time per step = (\d+):(\d\d):(\d+[.,]\d{3})": _Log.step_time,
    r"Starting training from scratch|(?:Restored checkpoint|Loading model) from \S*-(\d{1,12})\b": _Log.start,
    rf"Validation loss: +{_NUMBER}": _Log.validation_loss,
    rf"Eval BL(?:UE|EU) score: +{_NUMBER}": _Log.bleu,
    rf"Validation top-1: +{_NUMBER}": _Log.accuracy,
    r"'(batch_size_per_gpu|dtype|eval_steps|print_loss_steps|iter_size)': ([^,}]{1,20})[,}]": _Log.setting,
    r"Total trainable parameters: (\d[\d,]{0,19})": _Log.parameters,
    r"Building graph in Horovod rank: (\d{1,5})\b": _Log.rank,
    r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\.\d+: [IWE] ": _Log.date,
    r"\*\*\* Finished training": _Log.finish,
}
_PATTERNS = [(re.compile(pattern), take) for pattern, take in _LINES.items()]


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    log = _Log()
    messages = JobMessages(log.capture)
    for number, line in source.lines():
        # Sample sentences are most of a log, and can say anything.
        line = line[: sample.start()] if (sample := _SAMPLE.search(line)) else line
        if source.unterminated and re.search(r"(?:loss|score): +[-\d]*(?:[.,]\d{0,3})?$", line):
            line = line.rpartition(":")[0]
        messages.take(line)
        for pattern, take in _PATTERNS if len(line) > 12 else ():
            if match := pattern.search(line):
                try:
                    take(log, match)
                except ValueError as error:
                    raise source.fault(number, error) from None
    capture = log.capture
    messages.settle_ranks()
    if log.finished:
        capture.ending = None  # An error while the ranks shut down is no failure of the training.
    if not (log.steps or log.evaluations or capture.parameters or capture.ranks or log.settings or capture.ending):
        raise NothingUsable(
            f"{source.path} holds no training steps and no facts about a job, only start-up messages. "
            "Give the output of run.py, which has lines such as '*** Global step 100:'."
        )
    capture.history = _history(log)
    capture.precision = _PRECISIONS.get(log.settings.get("dtype", ""))
    if batch_size := log.count("batch_size_per_gpu"):
        capture.config["batch.size"] = batch_size
    if log.steps and not capture.ending and not math.isfinite(log.steps[-1].get("global_loss", 0)):
        capture.ending = "failed", f"The training loss at step {log.steps[-1]['step']:,} is not finite."
    capture.summary, capture.notes = _summary(capture), capture.notes + _notes(log)
    return capture


def _history(log: _Log) -> History:
    gaps = [later["step"] - row["step"] for row, later in itertools.pairwise(log.steps)]
    # A wider gap is lines that were left out of a paste.
    printed_every = log.count("print_loss_steps") or (min(statistics.multimode(gaps)) if gaps else 1)
    started_s = now_s = log.started_s or 0.0
    waiting = sorted(log.evaluations, key=lambda row: -row["step"])
    for row, gap in zip(log.steps, [1, *gaps], strict=False):
        row |= {"time_s": now_s, "span_steps": 1 if row.pop("first") else min(gap, printed_every)}
        step_s = row.get("step_s", 0)
        now_s += row["span_steps"] * step_s
        while waiting and waiting[-1]["step"] <= row["step"]:
            evaluation = waiting.pop()
            evaluation["time_s"] = max(row["time_s"], now_s - (row["step"] - evaluation["step"]) * step_s)
    for evaluation in log.evaluations:
        evaluation.setdefault("time_s", now_s)
        if "bleu" in evaluation:
            evaluation["bleu"] = bleu_score(evaluation["bleu"], evaluation["step"])
            if evaluation["bleu"] is None:
                log.capture.notes.append("The BLEU score at step 0 is an artefact of the scorer, and is left out.")
    return History(log.steps, log.evaluations, (started_s, now_s), dated=log.started_s is not None)


def _summary(capture: Capture) -> str:
    steps, evaluations = capture.history.steps, capture.history.evaluations
    parts = [f"steps {steps[0]['step']:,} to {steps[-1]['step']:,}" if steps else "no steps"]
    parts += [units.counted(len(evaluations), "evaluation")] if evaluations else []
    parts += [units.counted(capture.parameters, "parameter")] if capture.parameters else []
    parts += [ranks_summary(capture)] if capture.ranks else []
    return ", ".join(parts)


def _notes(log: _Log) -> list[str]:
    notes = []
    if any("step_s" in row for row in log.steps):
        notes.append("Its time per step is a mean between two printed lines, and includes evaluation and saving.")
    if not (log.finished or log.capture.ending):
        notes.append("It ends before 'Finished training', so the job may have gone on or been killed.")
    if (batches := log.count("iter_size") or 1) > 1:
        notes.append(f"With iter_size {batches}, gradients are exchanged only once in {batches} batches.")
    return notes


def _float(text: str) -> float:
    return float(text.replace(",", "."))
