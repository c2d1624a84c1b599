"""The sentences of a prediction for several choices, or from several points."""

from collections.abc import Sequence

from hvbench import units
from hvbench.analysis.model.backends import USUALLY_RDMA_BITS_PER_S
from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.model.resize import ASSUMED_LINK_BITS_PER_S
from hvbench.analysis.model.step_model import Range
from hvbench.analysis.studies.forecast.caveats import Caveat
from hvbench.analysis.studies.forecast.forecast import Answer, Forecast
from hvbench.analysis.studies.forecast.next_measurement import Measurement
from hvbench.analysis.studies.forecast.points import Place
from hvbench.analysis.studies.forecast.pool import MAX_FITTED_POINTS, BatchMissing, NotOneJob
from hvbench.reports.wording import sending
from hvbench.reports.wording.phrases import sentences
from hvbench.reports.wording.prediction import LARGER_BATCH, assumption_texts
from hvbench.terminal import shell_words

_USUAL_LINK = units.bit_rate(ASSUMED_LINK_BITS_PER_S / 8)
_USUAL_FABRIC = units.bit_rate(USUALLY_RDMA_BITS_PER_S / 8)
_MOST_MISFITS = 3
# Each with its length, and the time from which it is used.
_TIME_UNITS = (("days", 86_400, 360_000), ("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995), ("ms", 1e-3, 0))
_CAVEATS = {
    Caveat.ONE_SETUP: (
        "One step time cannot show how much of it is work and how much is exchange, so the split rests on usual "
        "values. A step on one host would show it."
    ),
    Caveat.EXTRAPOLATION: (
        "This is an extrapolation beyond the sizes that were measured. It takes the hosts to be alike, and the "
        "network to stay of one kind."
    ),
    Caveat.CALIBRATED: (
        "This is a prediction for the calibration's cluster, taking a rank there to compute as fast as the "
        "measured ones."
    ),
    Caveat.NCCL_ASSUMED: "The job is taken to run on GPUs with NCCL. A table's column `collectives` can say otherwise.",
    Caveat.NO_LINK_MEASURED: "Only one host was measured, so the exchange between hosts rests on usual values.",
    Caveat.LINK_ASSUMED: (
        f"No link is given, so about {_USUAL_LINK} is assumed for TCP, and {_USUAL_FABRIC} for RDMA. Give --link."
    ),
    Caveat.ONLY_TWO_HOSTS: (
        "Only two hosts were measured together. Libraries exchange differently between two than among more, so a "
        "run on three or four says much more."
    ),
    Caveat.MEASURED_LINK_NOT_KNOWN: (
        "The rate of the measured link is not known, so the gain from another link is a rough guess. State it in "
        "the column `link`, or with `import --link`."
    ),
    Caveat.GRADIENTS_NOT_KNOWN: (
        "The size of the gradients is not known, which makes another network a rough guess. State it in the column "
        "`gradient_bytes`, or with `import --parameters`."
    ),
    Caveat.TRANSPORT_ASSUMED: (
        f"A measured link without a transport is taken to be TCP, or RDMA if it has {_USUAL_FABRIC} or more."
    ),
    Caveat.TRANSPORT_NOT_MEASURED: "A choice has a transport that was not measured, and gets its usual constants.",
    Caveat.FAST_LINK_OVER_TCP: "NCCL seldom fills a link of over 25 Gbit/s by TCP. Compare with --transport tcp,rdma.",
    Caveat.OTHER_BATCH: "Only one batch was measured, so the work is taken to be nearly proportional to the batch.",
    Caveat.LARGER_BATCH: "A choice has a larger batch than any that was measured. It may not fit into memory.",
    Caveat.OTHER_GRADIENTS: "Gradients of another size are taken to need as much computing as the measured ones.",
    Caveat.SENDING_NOT_MEASURED: (
        "A choice sends in a way that no source did: as factors, as whole matrices, by PowerSGD or after local steps. "
        "Its bytes are computed, and its arithmetic is taken to run at a usual speed."
    ),
    Caveat.MATRICES_NOT_KNOWN: sending.MATRICES_ASSUMED,
    Caveat.POWER_SGD: sending.POWER_SGD,
    Caveat.LOCAL_STEPS: sending.LOCAL_STEPS,
    Caveat.MORE_RANKS_PER_HOST: "A choice has more ranks on a host than were measured. Each needs a device of its own.",
    Caveat.THINNED: f"Of so many points, the medians of at most {MAX_FITTED_POINTS} setups were fitted.",
}
_SAME_STEPS = (
    "Every choice takes the same steps, so one with a larger global batch trains on more examples. To compare "
    "them on the same data, give --examples."
)


def place_text(place: Place) -> str:
    return place.path if place.line is None else f"{place.path}, line {place.line:,}"


def network_text(link_bits_per_s: float | None, transport: str | None) -> str:
    """Such as "10 Gbit/s TCP". It is empty for TCP of unknown rate, which is only what is assumed."""
    if not link_bits_per_s and transport != "rdma":
        return ""
    link = units.bit_rate(link_bits_per_s / 8) if link_bits_per_s else ""
    return f"{link} {(transport or '').upper()}".strip()


def setup_text(setup: Setup) -> str:
    """Such as "8 ranks on 2 hosts over 10 Gbit/s TCP, with a batch of 64"."""
    text = f"{units.counted(setup.ranks, 'rank')} on {units.counted(setup.hosts, 'host')}"
    network = network_text(setup.link_bits_per_s, setup.stack.transport)
    if setup.hosts > 1 and network:
        text += f" over {network}"
    if setup.batch:
        text += f", with a batch of {setup.batch:,}"
    if setup.accumulation > 1:
        text += f" and {setup.accumulation:,} passes" if setup.batch else f", with {setup.accumulation:,} passes"
    return text


def answer_text(answer: Answer) -> str:
    return f"{answer.name} ({setup_text(answer.setup)})" if answer.name else setup_text(answer.setup)


def money(amount: float) -> str:
    """An amount in the currency of the prices, which hvbench does not know."""
    return f"{amount:.2f}" if 0.1 <= amount < 99.995 else units.figure(amount)


def durations(seconds: Range) -> str:
    """Such as "55.6 h (54.2 to 57.2)". The range has the unit of the figure."""
    unit, unit_s = next((unit, unit_s) for unit, unit_s, from_s in _TIME_UNITS if seconds.likely >= from_s)
    low, likely, high = (units.figure(end_s / unit_s) for end_s in seconds)
    return f"{likely} {unit} ({low} to {high})"


def amounts(cost: Range) -> str:
    return f"{money(cost.likely)} ({money(cost.low)} to {money(cost.high)})"


def step_range(answer: Answer) -> Range:
    return Range(answer.prediction.low_s, answer.prediction.step_s, answer.prediction.high_s)


def assumptions(forecast: Forecast, notes: Sequence[str]) -> list[str]:
    """All that a reader must know, each thing once. `notes` are those from reading the files."""
    texts = [_misfit_text(forecast), *(_CAVEATS[caveat] for caveat in forecast.caveats)]
    if forecast.run:
        for answer in forecast.answers:
            texts += assumption_texts(answer.prediction, forecast.question.what_if, forecast.run.whole.launch)
    goal = forecast.question.goal
    if len(forecast.global_batches) > 1:
        texts.append(LARGER_BATCH)
    if goal and goal.steps and len({answer.setup.global_batch for answer in forecast.answers}) > 1:
        texts.append(_SAME_STEPS)
    return [text for text in dict.fromkeys([*texts, *notes]) if text]


def _misfit_text(forecast: Forecast) -> str:
    if not forecast.misfits:
        return ""
    worst = [
        f"{place_text(misfit.point.place)} has {units.duration(misfit.point.times.step_s)} where the others lead "
        f"to {units.duration(misfit.fitted_s)}"
        for misfit in forecast.misfits[:_MOST_MISFITS]
    ]
    return (
        f"The fit is far from {units.counted(len(forecast.misfits), 'point')}: {'; '.join(worst)}. "
        "Check that all points are of one job on one kind of host, in seconds."
    )


def next_measurement_text(forecast: Forecast) -> str:
    """It is empty if the question leaves nothing to measure."""
    found = forecast.next_measurements
    if found is None:
        return ""
    if found.best is None:
        return "No other single run would narrow it much. Most of the range is the difference between runs and hosts."
    at_hand = ""
    if found.at_hand:
        at_hand = f"The best on the hardware that you have measured is {_measurement_text(forecast, found.at_hand)}."
    return sentences(f"A short run of {_measurement_text(forecast, found.best)}.", at_hand)


def _measurement_text(forecast: Forecast, measurement: Measurement) -> str:
    text = setup_text(measurement.setup)
    if forecast.run:  # The share is one of the fit's ranges, and a lone run's are of another kind.
        return text
    return f"{text}, which should narrow it by about {units.percent(measurement.narrowing)}"


def why_not_together(error: NotOneJob | BatchMissing) -> str:
    if isinstance(error, BatchMissing):
        return f"{place_text(error.place)} has no batch, and the other points have several. Give it its batch."
    differences = units.listed(f"{value} in {place_text(place)}" for value, place in list(error.places.items())[:2])
    only = shell_words("--only", f"{error.trait}={next(iter(error.places))}")
    return (
        f"The sources are of different jobs or hardware: they differ in {error.trait} ({differences}). "
        f"Predict for one at a time, as with {only}."
    )
