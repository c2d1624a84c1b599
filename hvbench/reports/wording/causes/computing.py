"""The words for a run that is limited by compute, or that lacks the evidence for that."""

from typing import assert_never

from hvbench import units
from hvbench.analysis.causes.computing import Computing, Doubt, Gap, TimedAsComputing
from hvbench.analysis.causes.one_rank import AgainstOneRank
from hvbench.reports.advice.frameworks import framework_of
from hvbench.reports.wording.causes.words import FIND_THE_LINE, Scene, Words
from hvbench.reports.wording.gpu_state import SLICE_UTILIZATION, lacks_a_slices_utilization
from hvbench.terminal import shell_words

_MONITOR = "`hvbench monitor -- COMMAND` records that, with the lines at which the time goes."


def computing(facts: Computing, scene: Scene) -> Words:
    evidence = f"Computing and applying gradients takes {scene.of_a_step(facts.computing_s)}"
    if facts.gpu_busy_share is not None:
        evidence += f", and the GPUs are busy for {facts.gpu_busy_share:.0%} of the step."
    elif facts.cores_per_rank is not None:
        evidence += f", and keeps {facts.cores_per_rank:.1f} cores busy for each rank."
    else:
        evidence += ", nearly all of it inside PyTorch's operators."
    if facts.exchange_share is not None:
        evidence += f" The exchange takes another {facts.exchange_share:.0%} of the step."
    if scene.launch.touched_rows:
        return Words(evidence, next_step="Measure what more ranks would give with `hvbench sweep`.")
    return Words(evidence)


def timed_as_computing(facts: TimedAsComputing, scene: Scene) -> Words:
    evidence = (
        f"{scene.of_a_step(facts.computing_s)} is timed as compute and update. "
        "That rests on those times alone: whether the devices were busy in them was not recorded."
    )
    if facts.input_is_timed:
        return Words(evidence, next_step=_MONITOR)
    return Words(evidence, next_step=f"{_MONITOR} If `compute_s` holds the wait for data, give that as `input_s`.")


def doubt(facts: Doubt, scene: Scene) -> Words:
    timed = f"{scene.of_a_step(facts.computing_s)} is timed as compute and update"
    doubtful = units.duration(facts.doubtful_s)
    time_input = framework_of(scene.launch).time_input
    match facts.gap:
        case Gap.NO_TIMED_STEP:
            evidence = "No step after warm-up was recorded by every rank."
            next_step = "Train for more steps."
        case Gap.INPUT_NOT_TIMED:
            evidence = "The wait for input is inside the step, where it was not timed."
            next_step = time_input
        case Gap.CPU_TIME_NOT_READ:
            evidence = f"{timed}, but the CPU time in it was not recorded."
            next_step = _how_to_sample(scene)
        case Gap.CORES_IDLE_IN_COMPUTE | Gap.CORES_IDLE_IN_UPDATE:
            phase = "compute" if facts.gap is Gap.CORES_IDLE_IN_COMPUTE else "update"
            evidence = (
                f"{timed}, but the ranks use no core for {doubtful} of that, most of it in the {phase} phase. "
                "What they sleep on or wait for was not recorded."
            )
            next_step = scene.find_the_line
        case Gap.BETWEEN_OPERATORS:
            evidence = f"{timed}, but no operator runs in {doubtful} of that. The trace does not show what does."
            next_step = _MONITOR
        case Gap.GPU_NOT_READ:
            evidence = f"{timed}, but a GPU's utilisation was not recorded."
            next_step = SLICE_UTILIZATION if lacks_a_slices_utilization(scene.measured.gpus) else _how_to_sample(scene)
        case Gap.GPU_DOES_LITTLE:
            evidence = f"{timed}, but a GPU does little while it is busy, as with very small kernels or one that waits."
            next_step = "A profiler tells them apart: `nsys profile` around the rank's command."
        case Gap.GPU_IDLE:
            evidence = f"{timed}, but a GPU stands idle for {doubtful} of that. What it waits for was not recorded."
            next_step = scene.find_the_line if facts.input_is_timed else time_input
        case Gap.BUSY_AFTER_LOG:
            evidence = (
                f"{scene.of_a_step(facts.doubtful_s)} comes after `run.log`, with the cores busy. "
                "Whether that is training or other work was not recorded."
            )
            next_step = f"Call `run.log` after the update. If you do, this is your own code: {FIND_THE_LINE}"
        case Gap.LITTLE_COMPUTING:
            evidence = (
                f"Computing and applying gradients takes only {facts.computing_share:.0%} of the time, and no one "
                "cause explains the rest."
            )
            next_step = f"`{shell_words('hvbench', 'trace', scene.measured.run.path)}` shows every step's phases."
        case Gap.REST_NOT_TIMED:
            evidence = f"{timed}, but {doubtful} is in no timed phase."
            likely = "saving, logging or other code" if facts.input_is_timed else "the wait for data, or other code"
            next_step = f"It may be {likely}. {_MONITOR}"
        case _:
            assert_never(facts.gap)
    return Words(evidence, next_step=next_step)


def against_one_rank(facts: AgainstOneRank, scene: Scene) -> Words:
    if facts.is_from_cores:
        sign = f"A rank keeps its cores {facts.working_share:.0%} as busy as one alone does"
    else:
        sign = f"One rank alone needs {facts.working_share:.0%} of its time"
    meaning = "the rest is waiting for the exchange or for a slower rank" if facts.waits else "so it hardly waits"
    return Words(f"The phases of this engine's step cannot be timed. {sign}; {meaning}.")


def _how_to_sample(scene: Scene) -> str:
    if scene.launch.source == "import":
        return _MONITOR
    if scene.launch.config.get("monitor.enabled") is False:
        return "Run again with --set monitor.enabled=true."
    return "Train for a few seconds more; if that changes nothing, `sidecar.log` and `hvbench doctor` say why."
