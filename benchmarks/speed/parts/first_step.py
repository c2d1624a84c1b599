"""Deep MNIST's first step against a bare start of TensorFlow and Horovod."""

from benchmarks.common import markdown_table
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.startup import StartUp, measure_start_up
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Estimate, at_most
from hvbench import units

_TARGET = "Seconds from a bare start to Deep MNIST's first step: at most 2"
_ROUNDS = 10


def _measure(store: Store, options: Options) -> Findings:
    result = store.kept("rounds", StartUp, lambda: measure_start_up(store.fresh("rounds"), options.mnist, _ROUNDS))
    rows = [
        [
            "`import tensorflow, horovod.tensorflow` and `hvd.init()`",
            units.duration(result.bare_s),
            units.size(result.bare_peak_bytes),
        ],
        [
            "Deep MNIST, to the end of its first step",
            units.duration(result.first_step_s),
            units.size(result.peak_bytes),
        ],
    ]
    table = markdown_table(["Program", "Time from the launcher's start", "Peak memory a rank"], rows)
    text = f"## Start-up\n\nMeans of {result.rounds} starts of each, in turns and under the same launcher.\n\n{table}"
    return Findings(text, {_TARGET: at_most(Estimate(result.later_s, result.low_s, result.high_s), 2)})


PART = Part("start-up", (_TARGET,), _measure, lambda options: options.digits.data_in_words)
