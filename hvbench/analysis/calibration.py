"""Whether a result of `netbench` can stand in for a run's exchange, and how the two jobs differed."""

from hvbench import units
from hvbench.analysis.suspects.finding import listed
from hvbench.errors import UserError
from hvbench.rundir.manifest import Launch
from hvbench.rundir.netbench_result import NetbenchResult

# The time of a message that takes fewer latencies than this says little about that of a larger one.
_LEAST_LATENCIES = 3
_HARMLESS_GROWTH = 2


def require_fitting(calibration: NetbenchResult, launch: Launch, gradient_bytes: float) -> None:
    device = launch.ranks[0].device or "cpu"
    if calibration.device != device:
        raise UserError(
            f"The calibration was measured on {calibration.device.upper()}s, and the run trained on {device.upper()}s, "
            "so its compute says nothing about that cluster. Run `hvbench netbench` and the job on one kind of device."
        )
    largest = calibration.sizes[-1]
    if gradient_bytes > _HARMLESS_GROWTH * largest.bytes and largest.time_s < _LEAST_LATENCIES * calibration.latency_s:
        raise UserError(
            f"The calibration ends at {units.size(largest.bytes)}, whose time is largely latency, and the run's "
            f"gradients take {units.size(gradient_bytes)}. Run `hvbench netbench` again with a larger --max-size."
        )


def differences_from_run(calibration: NetbenchResult, launch: Launch) -> list[str]:
    """A sentence for each way in which the prediction is for another job than the run."""
    sentences = []
    hosts = [host.name for host in launch.hosts]
    if set(calibration.hosts) != set(hosts) or calibration.ranks != len(launch.ranks):
        sentences.append(
            f"The calibration measured {units.counted(calibration.ranks, 'rank')} on {listed(calibration.hosts)}, and "
            f"the run had {units.counted(len(launch.ranks), 'rank')} on {listed(hosts)}. This is a prediction for the "
            "calibration's cluster, taking a rank there to compute as fast as one of the run."
        )
    if launch.collectives and calibration.collectives and calibration.collectives != launch.collectives:
        sentences.append(
            f"The calibration exchanged over {calibration.collectives}, and the run over {launch.collectives}. "
            f"This is a prediction for {calibration.collectives}."
        )
    return sentences
