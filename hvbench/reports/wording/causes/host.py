"""The words for a GPU that waits for its host."""

from hvbench import units
from hvbench.analysis.causes.host import IdleGpu
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.phrases import sentences
from hvbench.rundir.manifest import Profile

_WORTH_NAMING_SHARE = 0.15
_PROFILERS_SHARE = (
    "The profiler slows the host too, most of all with `with_stack` and `record_shapes`. If a step without it is "
    "shorter, the GPU idles that much less."
)


def idle_gpu(facts: IdleGpu, scene: Scene) -> Words:
    evidence = f"The GPU has nothing to run for {scene.of_a_step(facts.idle_s)} on {scene.who}"
    if not facts.is_traced:
        evidence += ", by its utilisation. The batch is ready by then, so the CPU does not launch work fast enough."
        return Words(evidence, next_step="A trace of the framework's profiler shows between which kernels it idles.")
    profile = scene.launch.profile or Profile()
    details = sentences(_launches(profile), _places(profile, facts.idle_s))
    if not scene.measured.timed.by_rank["input_s"].notna().any():
        details = sentences(details, "The trace marks no loading, so a wait for data would look the same.")
    return Words(
        sentences(f"{evidence}, because the CPU has not launched it yet.", details), next_step=_PROFILERS_SHARE
    )


def _launches(profile: Profile) -> str:
    if not profile.kernels_per_step:
        return ""
    text = f"A step launches {units.counted(round(profile.kernels_per_step), 'kernel')}"
    waits = round(profile.synchronisations_per_step or 0)
    return f"{text} and waits for the GPU {units.counted(waits, 'time')}." if waits else f"{text}."


def _places(profile: Profile, idle_s: float) -> str:
    """Only the longest is named, because the next may lie inside it."""
    if not profile.idle_in or profile.idle_in[0].seconds < _WORTH_NAMING_SHARE * idle_s:
        return ""
    longest = profile.idle_in[0]
    return f"It idles for {units.duration(longest.seconds)} in {longest.name}."
