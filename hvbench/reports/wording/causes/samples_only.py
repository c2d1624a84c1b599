"""The words for a job whose steps were not timed from inside: the samples, and what to record next."""

from hvbench.analysis.causes.computing import GpusLookBusy, SamplesSayNothing
from hvbench.analysis.causes.samples_only import (
    GpuLooksThrottled,
    HostsAddTime,
    LinkLooksFull,
    RanksLookWaiting,
    Samples,
)
from hvbench.analysis.evidence import gpu_state
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.measures.missing import known
from hvbench.reports.wording import gpu_state as gpu_words
from hvbench.reports.wording import link_load as link_words
from hvbench.reports.wording.causes import gpu_throttle
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.phrases import sentences

_SLOW_RANK = "A slow rank would look the same; `hvbench.record` in the training loop tells them apart."
_OTHER_COSTS_OF_SCALE = (
    "A slow rank, or storage that all hosts share, would look the same; `hvbench monitor -- COMMAND` tells them apart."
)
_HANG = (
    "A hang looks like this too: check that the steps go on, and if not, `py-spy dump --pid PID` shows where a rank is."
)
_ONE_HOST = "All ranks are on one host, so no network link is involved."
_PIN_RANKS = "Check that each rank takes the GPU of its `hvd.local_rank()`, and that each is alive and gets input."
_SAMPLE_GPUS = (
    "nvidia-smi --query-gpu=timestamp,index,utilization.gpu,memory.used,power.draw,power.limit,"
    "clocks.sm,clocks_throttle_reasons.active --format=csv -l 1"
)
_SAMPLE_TRAFFIC = "sar -n DEV 1"


def link_looks_full(facts: LinkLooksFull, scene: Scene) -> Words:
    next_step = f"Measure the traffic with `{_SAMPLE_TRAFFIC}` to be sure." if facts.is_estimate else ""
    return Words(_evidence(facts.samples, scene), next_step=next_step)


def hosts_add_time(facts: HostsAddTime, scene: Scene) -> Words:
    load = LinkLoad.of(scene.measured.network)
    if facts.samples.is_on_one_host:
        return Words(_evidence(facts.samples, scene, _ONE_HOST), next_step=_OTHER_COSTS_OF_SCALE)
    if (load.ring_s is None or load.is_impossible) and not load.has_room:
        reason = "Whether the link's rate explains that is not known."
        checks = sentences(*_logs_to_import(facts.samples, scene)[:1])
    else:
        reason = "So the link's rate explains less than half of what scaling costs, if the link really has that rate."
        checks = "`NCCL_DEBUG=INFO` shows which interface and transport are in use, and nccl-tests what they carry."
    return Words(_evidence(facts.samples, scene, reason), next_step=sentences(checks, _OTHER_COSTS_OF_SCALE))


def gpu_looks_throttled(facts: GpuLooksThrottled, scene: Scene) -> Words:
    words = gpu_throttle.throttled(facts.throttled, scene)
    return Words(_evidence(facts.samples, scene, words.evidence), words.mending)


def ranks_look_waiting(facts: RanksLookWaiting, scene: Scene) -> Words:
    reason = _ONE_HOST if facts.samples.is_on_one_host else ""
    next_steps = []
    if not facts.samples.is_on_one_host and not LinkLoad.of(scene.measured.network).has_room:
        next_steps.append("A faster link may help too.")
    next_steps.append(_SLOW_RANK)
    if known(scene.step_s) is None:
        next_steps.append(_HANG)
    return Words(_evidence(facts.samples, scene, reason), next_step=sentences(*next_steps))


def gpus_look_busy(facts: GpusLookBusy, scene: Scene) -> Words:
    reason = (
        f"Every sampled GPU of the job shows over {gpu_state.WORKING_PCT}% utilisation at over "
        f"{gpu_state.WORKING_POWER_SHARE:.0%} of its power limit."
    )
    single_reading = gpu_words.single_reading_text(gpu_state.of_the_job(scene.measured.gpus))
    return Words(_evidence(facts.samples, scene, sentences(reason, single_reading)))


def samples_say_nothing(facts: SamplesSayNothing, scene: Scene) -> Words:
    gpus = gpu_state.of_the_job(scene.measured.gpus)
    what_would_tell = _what_would_tell(facts.samples, scene)
    if gpu_state.some_stand_idle(gpus):
        return Words(_evidence(facts.samples, scene), next_step=sentences(_PIN_RANKS, what_would_tell))
    if facts.ranks_look_waiting:
        next_step = f"{_HANG} If they do, `hvbench.record` tells a slow exchange from a slow rank."
        return Words(_evidence(facts.samples, scene, _ONE_HOST), next_step=next_step)
    reason = "The phases of a step were not timed."
    if gpus and all(map(gpu_state.is_idle, gpus)):
        reason = f"Every sampled GPU of the job is idle. {reason}"
    return Words(_evidence(facts.samples, scene, reason), next_step=what_would_tell)


def _evidence(samples: Samples, scene: Scene, reason: str = "") -> str:
    """What was measured of the link and the GPUs, and then the reason for the verdict."""
    network = scene.measured.network
    gpus = scene.measured.gpus
    load = LinkLoad.of(network)
    parts = [link_words.baseline_text(load)]
    if load.bytes_per_s or network.stated_bits_per_s or network.needed_bytes_per_s:
        parts += [link_words.measured_text(load), link_words.estimate_text(load, scene.step_s)]
    parts.append(link_words.transport_text(scene.launch))
    if samples.allreduce_share is not None:
        share = samples.allreduce_share
        parts.append(f"An allreduce was running during {share:.0%} of a step, perhaps beside compute.")
    of_the_gpus = sentences(gpu_words.idle_text(gpus), gpu_words.waiting_text(gpus))
    if of_the_gpus:
        parts += [of_the_gpus, gpu_words.single_reading_text(gpu_state.of_the_job(gpus))]
    unclaimed = gpu_words.unclaimed_text(gpus, len(scene.launch.ranks))
    return sentences(*parts, reason, gpu_words.spare_text(gpus), unclaimed)


def _what_would_tell(samples: Samples, scene: Scene) -> str:
    launch = scene.launch
    if launch.engine:
        return "This engine exchanges gradients inside its step. The same point on hvbench's loop shows the phases."
    if launch.source == "api":
        return "Exchange the gradients through the recording's `allreduce`, which times compute and waiting."
    if launch.program and launch.source != "import":
        return "The ranks wait for each other where the probe cannot time it, as inside XLA or FSDP's own CUDA streams."
    logs = _logs_to_import(samples, scene) if launch.source == "import" else []
    return sentences(*logs, "`hvbench monitor -- COMMAND` times the phases of a PyTorch or TensorFlow job.")


def _logs_to_import(samples: Samples, scene: Scene) -> list[str]:
    advice = []
    load = LinkLoad.of(scene.measured.network)
    if not samples.is_on_one_host and not load.scales_well:
        is_known = {
            "--parameters": bool(load.network.gradient_bytes),
            "--ranks": bool(scene.launch.ranks),
            "--hosts": scene.launch.hosts_known,
            "--step-time": known(scene.step_s) is not None,
            "--link": bool(load.bytes_per_s),
        }
        missing = [flag for flag in is_known if not is_known[flag]]
        if missing and not load.has_room:
            advice.append(f"Import again with {', '.join(missing)} to judge the network.")
        if load.network.added_by_hosts_s is None and not load.has_room:
            advice.append("The step on one host, as --baseline-step-time, tells what scaling costs.")
        if load.sent_bytes_per_s is None:
            advice.append(f"The traffic was not measured: record it with `{_SAMPLE_TRAFFIC}`.")
    gpus = gpu_state.of_the_job(scene.measured.gpus)
    if gpu_words.lacks_a_slices_utilization(gpus):
        advice.append(gpu_words.SLICE_UTILIZATION)
    elif not any(gpu.waiting_share is not None and gpu.samples > 1 for gpu in gpus):
        advice.append(f"The GPUs' load and power over time are missing: record them with `{_SAMPLE_GPUS}`.")
    return advice
