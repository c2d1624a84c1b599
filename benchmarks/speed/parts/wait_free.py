"""The wait-free exchange against the vanilla one, on a link where the exchange takes as long as the compute."""

from dataclasses import dataclass, replace

from benchmarks.common import markdown_table
from benchmarks.speed import needs, timeline
from benchmarks.speed.calibration import PlainSteps, calibrated_link
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.programs import Workload, run_to_end
from benchmarks.speed.races import DIGITS_PACE, Pace, Races
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Estimate, at_least
from hvbench import units

_TARGETS = {
    preset: f"Wait-free on a capped link, times vanilla, {preset}: at least 1.2"
    for preset in ("transformer-base", "deep-mnist")
}
# As factors, Deep MNIST's gradients are too small for any of this to matter.
_WHOLE_GRADIENTS = {"precision": "float32", "exchange.factors": False}


@dataclass(frozen=True)
class _Comparison:
    plain: PlainSteps
    over_vanilla: Estimate
    fp16_over_wait_free: Estimate


def _compare(store: Store, workload: Workload, pace: Pace, calibration_steps: int) -> _Comparison:
    workload.prepare()
    plain = calibrated_link(store, workload, 1, calibration_steps)
    mbit = plain.link_mbit
    with Races(store, workload.preset, lambda run: workload.hvbench(run, {}, mbit)) as races:
        vanilla = races.against("vanilla", lambda run: workload.hvbench(run, {"exchange.mode": "vanilla"}, mbit), pace)
        fp16 = races.against("fp16", lambda run: workload.hvbench(run, {"exchange.compression": "fp16"}, mbit), pace)
    return _Comparison(plain, vanilla.ratio, fp16.ratio.inverse())


def _links_section(comparisons: dict[str, _Comparison]) -> str:
    rows = [
        [
            preset,
            f"{comparison.plain.link_mbit:,} Mbit/s",
            units.duration(comparison.plain.compute_s),
            units.duration(comparison.plain.exchange_s),
            f"{comparison.over_vanilla}",
            f"{1 - 1 / comparison.over_vanilla.value:.0%}",
            f"{comparison.fp16_over_wait_free}",
        ]
        for preset, comparison in comparisons.items()
    ]
    header = ["Workload", "Link", "Vanilla's compute", "Its exchange", "Wait-free's speed", "Time saved"]
    table = markdown_table([*header, "With fp16, over wait-free"], rows)
    return f"## Against vanilla exchange, on a capped link\n\nIn float32, with `exchange.factors=false`.\n\n{table}"


def _overlap_by_mode(store: Store, workload: Workload, link_mbit: int) -> dict[str, dict[str, float]]:
    """In runs of their own: while Horovod writes a timeline, one of its threads spins."""
    runs = {}
    for mode in ("vanilla", "wait_free"):
        run = store.fresh(f"timeline-{mode}")
        file = run.with_suffix(".json")
        program = workload.hvbench(run, {"exchange.mode": mode, "steps": 30}, link_mbit)
        environment = program.environment | {"HOROVOD_TIMELINE": str(file)}
        run_to_end(replace(program, environment=environment), run.with_suffix(".log"))
        runs[mode] = run, file
    timeline.draw(runs, store.folder.parent / "overlap.png", shown_s=1.0)
    return {mode: timeline.overlap(run, file) for mode, (run, file) in runs.items()}


def _overlap_section(overlaps: dict[str, dict[str, float]]) -> str:
    keys = {
        "Allreduce during compute": "timeline_during_compute_s",
        "Recorded `overlap_s`": "overlap_s",
        "Allreduce after it": "timeline_after_compute_s",
        "Recorded `wait_s`": "wait_s",
    }
    rows = [[mode, *(f"{1000 * times[key]:.0f} ms" for key in keys.values())] for mode, times in overlaps.items()]
    return (
        "## Overlap\n\nDeep MNIST on that link, on rank 0. The allreduces are from Horovod's own timeline.\n\n"
        f"![Compute, allreduce and update over one second](overlap.png)\n\n{markdown_table(['Exchange', *keys], rows)}"
    )


def _measure(store: Store, options: Options) -> Findings:
    digits = options.digits.changed(_WHOLE_GRADIENTS)
    base = options.transformer_base.changed(_WHOLE_GRADIENTS)
    base_pace = Pace(warm_up_steps=1, steps=max(2, options.steps // 2), seconds=0, whole_steps=True)
    comparisons = {
        "deep-mnist": _compare(store, digits, DIGITS_PACE, calibration_steps=60),
        "transformer-base": _compare(store, base, base_pace, calibration_steps=4),
    }
    link_mbit = comparisons["deep-mnist"].plain.link_mbit
    overlaps = store.kept("timeline", dict, lambda: _overlap_by_mode(store, digits, link_mbit))
    outcomes = {target: at_least(comparisons[preset].over_vanilla, 1.2) for preset, target in _TARGETS.items()}
    return Findings(f"{_links_section(comparisons)}\n\n{_overlap_section(overlaps)}", outcomes)


def _conditions(options: Options) -> str:
    digits = options.digits.data_in_words
    return f"images: {digits}; text: {options.transformer_base.data_in_words}, {max(2, options.steps // 2)} steps"


PART = Part("wait-free", tuple(_TARGETS.values()), _measure, _conditions, needs.lab)
