"""What OpenSeq2Seq's run.py prints, among the messages of TensorFlow, NCCL and mpirun."""

import itertools
import math
import re
import statistics
from collections.abc import Callable

from hvbench import units
from hvbench.importers.capture import Capture, Ending, History, Record
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.job_messages import JobMessages, ranks_summary
from hvbench.importers.parsing.steps import history_from_durations
from hvbench.importers.parsing.values import epoch_s
from hvbench.importers.source import Line, NothingUsable, Source

_SIGN = re.compile(
    r"\*\*\* +(?:Using horovod|Starting training|Restored checkpoint|Total trainable|Building graph|Training config"
    r"|(?:Epoch \d+, g|G)lobal step \d|Validation loss:|Running evaluation|Train Source\[|\*+EVAL Source\[)"
    r"|^TensorBoard \S+ at http",
    re.M,
)
_SAMPLE = re.compile(r"(?:Source|Target|Prediction)\[\d+\]:")
_NUMBER = r"(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?|nan|-?inf)"
_CUT_NUMBER = re.compile(r"(?:loss|score): +[-\d]*(?:[.,]\d{0,3})?$")
_SHORTEST_MESSAGE = 13
_PRECISIONS = {"'mixed'": "float16", "tf.float16": "float16", "tf.float32": "float32"}


def bleu_score(fraction: float, step: int) -> float | None:
    """A BLEU score out of 100. None for the score near 1 that OpenSeq2Seq gives to nonsense before any training."""
    return None if step == 0 and fraction > 0.9 else fraction * 100


class _Log:
    """What a log has said so far. `_LINES` says which method takes which line."""

    def __init__(self) -> None:
        self.capture = Capture()
        self.steps: list[Record] = []
        self.evaluations: list[Record] = []
        self.settings: dict[str, str] = {}
        self.started_s: float | None = None
        self.finished = False
        self.position: int | None = None
        """The last step printed or restored."""
        self.first_steps: set[int] = set()
        """The steps that were the first to be printed after a start."""
        self._has_just_started = True

    def step(self, match: re.Match[str]) -> None:
        step = int(match[1])
        if self.position is None:  # A log that lacks its beginning.
            for evaluation in self.evaluations:
                evaluation["step"] = step
        if self.steps and step == self.steps[-1]["step"] and not self._has_just_started:
            return
        if self.steps and step <= self.steps[-1]["step"]:
            self._rewind(step)
        self.steps.append({"step": step})
        if self._has_just_started:
            self.first_steps.add(step)
        self.position = step
        self._has_just_started = False
        self.finished = False
        self.capture.ending = None

    def loss(self, match: re.Match[str]) -> None:
        if self.steps:
            self.steps[-1].setdefault("global_loss", _float(match[1]))

    def step_time(self, match: re.Match[str]) -> None:
        # The first value divides the time since start-up by a whole interval's steps.
        if self.steps and self.steps[-1]["step"] not in self.first_steps:
            hours, minutes, seconds = match.groups()
            self.steps[-1].setdefault("step_s", int(hours) * 3600 + int(minutes) * 60 + _float(seconds))

    def start(self, match: re.Match[str]) -> None:
        self.position = int(match[1] or 0)
        is_restored = self.position > 0
        self._rewind(self.position + 1 if is_restored else 0)

    def _rewind(self, step: int) -> None:
        """Forgets this step and all later ones, because the job does them again."""
        self.first_steps = {first for first in self.first_steps if first < step}
        self.steps = [row for row in self.steps if row["step"] < step]
        self.evaluations = [row for row in self.evaluations if row["step"] < step]
        self._has_just_started = True

    def validation_loss(self, match: re.Match[str]) -> None:
        # The log does not print an evaluation's step. It is the next multiple of eval_steps, if one is near.
        step = self.position or 0
        evaluated_every = self.count("eval_steps")
        printed_every = self.count("print_loss_steps")
        if evaluated_every and printed_every and not self._has_just_started:
            due_step = (step // evaluated_every + 1) * evaluated_every
            if due_step <= step + printed_every:
                step = due_step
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
        """A setting that is a whole number. None if it was not printed."""
        text = self.settings.get(name, "")
        return int(text) if text.isdecimal() else None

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
    for line in source.lines():
        text = _message_of(line)
        messages.take(text)
        try:
            _take(text, log)
        except ValueError as error:
            raise source.fault(line.number, error) from None
    capture = log.capture
    messages.finish()
    if log.finished:
        capture.ending = None  # An error while the ranks shut down is no failure of the training.
    if not (log.steps or log.evaluations or capture.parameters or capture.ranks or log.settings or capture.ending):
        raise NothingUsable(
            f"{source.path} holds no training steps and no facts about a job, only start-up messages. "
            "Give the output of run.py, which has lines such as '*** Global step 100:'."
        )
    capture.history = _history(log)
    capture.precision = _PRECISIONS.get(log.settings.get("dtype", ""))
    batch_size = log.count("batch_size_per_gpu")
    if batch_size:
        capture.config["batch.size"] = batch_size
    if log.steps and not capture.ending and not math.isfinite(log.steps[-1].get("global_loss", 0)):
        capture.ending = Ending("failed", f"The training loss at step {log.steps[-1]['step']:,} is not finite.")
    capture.summary = _summary(capture)
    capture.notes += _notes(log)
    return capture


def _message_of(line: Line) -> str:
    """The line without a sample sentence, which can say anything, and without a last number that was cut off."""
    sample = _SAMPLE.search(line.text)
    text = line.text[: sample.start()] if sample else line.text
    if line.may_be_cut and _CUT_NUMBER.search(text):
        return text.rpartition(":")[0]
    return text


def _take(text: str, log: _Log) -> None:
    if len(text) < _SHORTEST_MESSAGE:
        return
    for pattern, take in _PATTERNS:
        match = pattern.search(text)
        if match:
            take(log, match)


def _history(log: _Log) -> History:
    gaps = [later["step"] - row["step"] for row, later in itertools.pairwise(log.steps)]
    # A wider gap is lines that were left out of a paste.
    printed_every = log.count("print_loss_steps") or min(statistics.multimode(gaps), default=1)
    for row, gap in zip(log.steps, [1, *gaps], strict=False):
        row["span_steps"] = 1 if row["step"] in log.first_steps else min(gap, printed_every)
    for evaluation in log.evaluations:
        if "bleu" in evaluation:
            evaluation["bleu"] = bleu_score(evaluation["bleu"], evaluation["step"])
            if evaluation["bleu"] is None:
                log.capture.notes.append("The BLEU score at step 0 is an artefact of the scorer, and is left out.")
    return history_from_durations(log.steps, log.evaluations, log.started_s)


def _summary(capture: Capture) -> str:
    steps = capture.history.steps
    parts = [f"steps {steps[0]['step']:,} to {steps[-1]['step']:,}" if steps else "no steps"]
    if capture.history.evaluations:
        parts.append(units.counted(len(capture.history.evaluations), "evaluation"))
    if capture.parameters:
        parts.append(units.counted(capture.parameters, "parameter"))
    if capture.ranks:
        parts.append(ranks_summary(capture))
    return ", ".join(parts)


def _notes(log: _Log) -> list[str]:
    notes = []
    if any("step_s" in row for row in log.steps):
        notes.append("Its time per step is a mean between two printed lines, and includes evaluation and saving.")
    if not (log.finished or log.capture.ending):
        notes.append("It ends before 'Finished training', so the job may have gone on or been killed.")
    batches = log.count("iter_size") or 1
    if batches > 1:
        notes.append(f"With iter_size {batches}, gradients are exchanged only once in {batches} batches.")
    return notes


def _float(text: str) -> float:
    return float(text.replace(",", "."))


FORMAT = Format(
    kind="openseq2seq", description="an OpenSeq2Seq log", recognises=recognises, read=read, includes=("nccl",)
)
