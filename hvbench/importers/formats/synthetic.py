"""Horovod's synthetic benchmarks for TensorFlow, Keras and PyTorch, which print images a second on one rank."""

import re
from dataclasses import dataclass, field

from hvbench import units
from hvbench.importers.capture import Capture, History, Record
from hvbench.importers.format import Format
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.parsing.progress_log import finish, job_lines
from hvbench.importers.parsing.steps import history_from_durations
from hvbench.importers.source import NothingUsable, Source

_RATE = r"(?P<rate>\d{1,9}[.,]\d+)"
_ITERATION = re.compile(rf"\bIter #(?P<number>\d{{1,9}}): {_RATE} img/sec per (?P<device>[A-Z]PU)")
_MEAN = re.compile(rf"\bImg/sec per (?P<device>[A-Z]PU): {_RATE} \+-")
_RANKS = re.compile(r"\bNumber of (?P<device>[A-Z]PU)s: (\d{1,6})\b|\bTotal img/sec on (\d{1,6}) [A-Z]PU")
_MODEL = re.compile(r"(?:^|[\s:])Model: (\w+)$")
_BATCH = re.compile(r"\bBatch size: (\d{1,9})$")
_BATCH_OPTION = re.compile(r"--batch-size[ =](\d{1,9})\b")
_SIGN = re.compile(rf"{_ITERATION.pattern}|Img/sec per [A-Z]PU: |Batch size: \d+\nNumber of [A-Z]PUs: ")
_STEPS_OPTION = re.compile(r"--num-batches-per-iter[ =]([1-9]\d{0,6})\b")
_DEFAULT_STEPS_PER_ITERATION = 10
# Trainable parameters. Keras writes its models' names with capitals, and torchvision without.
_PARAMETERS = {
    "ResNet50": 25_583_592,
    "ResNet101": 44_601_832,
    "ResNet152": 60_268_520,
    "InceptionV3": 23_817_352,
    "VGG16": 138_357_544,
    "VGG19": 143_667_240,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "alexnet": 61_100_840,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
}


@dataclass
class _Benchmark:
    """What one start of the script printed."""

    command: str = ""
    model: str | None = None
    batch: int | None = None
    ranks: int | None = None
    device: str | None = None
    has_warmed_up: bool = False
    images_per_s: dict[int, float] = field(default_factory=dict)
    """One rank's, by the number of the iteration."""
    mean_images_per_s: float | None = None

    @property
    def has_rates(self) -> bool:
        return bool(self.images_per_s or self.mean_images_per_s)

    def take(self, text: str) -> None:
        if iteration := _ITERATION.search(text):
            self.device = iteration["device"]
            if _float(iteration["rate"]):
                self.images_per_s[int(iteration["number"])] = _float(iteration["rate"])
        elif mean := _MEAN.search(text):
            self.device = mean["device"]
            self.mean_images_per_s = _float(mean["rate"])
        elif ranks := _RANKS.search(text):
            self.device = ranks["device"] or self.device
            self.ranks = min(int(ranks[2] or ranks[3]), MAX_RANKS)
        elif batch := _BATCH.search(text):
            self.batch = int(batch[1])
        elif model := _MODEL.search(text):
            self.model = model[1]
        elif "Running warmup" in text or "Running benchmark" in text:
            self.has_warmed_up = True
        elif _is_command(text):
            self.command = text
            option = _BATCH_OPTION.search(text)
            self.batch = int(option[1]) if option else self.batch

    def history(self) -> History:
        assert self.batch
        option = _STEPS_OPTION.search(self.command)
        span_steps = int(option[1]) if option else _DEFAULT_STEPS_PER_ITERATION
        rates = self.images_per_s or {0: self.mean_images_per_s or 0.0}
        rows: list[Record] = []
        for number, images_per_s in sorted(rates.items()):
            row: Record = {"step": (number + 1) * span_steps - 1, "span_steps": span_steps}
            # The script for Keras warms up in its first iteration.
            if number > 0 or self.has_warmed_up or len(rates) == 1:
                row["step_s"] = self.batch / images_per_s
            rows.append(row)
        return history_from_durations(rows, [])


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    capture = Capture()
    benchmarks = [_Benchmark()]
    for line in job_lines(source, capture):
        starts_one = _MODEL.search(line.text) or _BATCH.search(line.text) or _is_command(line.text)
        if starts_one and benchmarks[-1].has_rates:
            benchmarks.append(_Benchmark())
        benchmarks[-1].take(line.text)
    *earlier, benchmark = _timed(benchmarks, source)
    if benchmark.mean_images_per_s:
        capture.ending = None  # An error while the ranks shut down is no failure of the benchmark.
    capture.history = benchmark.history()
    capture.ranks = benchmark.ranks or capture.ranks
    capture.on_gpus = benchmark.device == "GPU"
    capture.config["batch.size"] = benchmark.batch
    if "--fp16-allreduce" in benchmark.command:
        capture.config["exchange.compression"] = "fp16"
    if benchmark.model in _PARAMETERS and not options.parameters:
        capture.parameters = _PARAMETERS[benchmark.model]
        capture.notes.append(f"Its parameters are taken to be those of the stock {benchmark.model}.")
    if not _STEPS_OPTION.search(benchmark.command):
        capture.notes.append("An iteration is taken to have the default 10 steps. The step time does not rest on that.")
    if earlier:
        capture.notes.append(_note_on_earlier(earlier))
    finish(capture)
    capture.summary += f", {benchmark.batch} images in a rank's step"
    return capture


def _timed(benchmarks: list[_Benchmark], source: Source) -> list[_Benchmark]:
    if not any(benchmark.has_rates for benchmark in benchmarks):
        raise NothingUsable(
            f"{source.path} is the output of a synthetic benchmark, but holds no line such as "
            "'Iter #0: 20.0 img/sec per GPU'. The job failed or hung in its warm-up, or the file was cut off."
        )
    timed = [benchmark for benchmark in benchmarks if benchmark.has_rates and benchmark.batch]
    if not timed:
        raise NothingUsable(
            f"{source.path} gives images a second, but no step time, because its line 'Batch size: 32' is missing. "
            "Add that line at its top."
        )
    return timed


def _note_on_earlier(earlier: list[_Benchmark]) -> str:
    results = []
    for benchmark in earlier:
        times_s = [row["step_s"] for row in benchmark.history().steps if "step_s" in row]
        ranks = f" on {units.counted(benchmark.ranks, 'rank')}" if benchmark.ranks else ""
        results.append(f"{units.duration(sum(times_s) / len(times_s))}{ranks}")
    return (
        f"It holds {len(earlier) + 1} benchmarks, and only the last counts. The others' steps took "
        f"{', '.join(results)}. If one of them ran on one host, give its step as --baseline-step-time."
    )


def _is_command(text: str) -> bool:
    return "synthetic_benchmark" in text and bool(re.search(r"\b(?:horovodrun|mpirun|mpiexec|srun|python3?) ", text))


def _float(text: str) -> float:
    return float(text.replace(",", "."))


FORMAT = Format(
    kind="horovod-benchmark", description="the log of a synthetic benchmark", recognises=recognises, read=read
)
