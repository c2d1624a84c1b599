"""How a run's gradients travelled, and what an inexact way of sending them means."""

from hvbench import units
from hvbench.analysis.measures.local_steps import round_steps
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.payload import ASSUMED_POWER_SGD_SHARE
from hvbench.analysis.model.sending import USUAL_POWER_SGD_RANK

INEXACT = "This changes the mathematics. The gain is in steps a second, and a result may take more steps."
POWER_SGD = f"The gradients travel by PowerSGD. {INEXACT}"
LOCAL_STEPS = f"The ranks take local steps, and the step is the mean of a round. {INEXACT}"
MATRICES_ASSUMED = (
    f"The model's matrices are not known, so PowerSGD of rank {USUAL_POWER_SGD_RANK} is taken to leave "
    f"{ASSUMED_POWER_SGD_SHARE:.0%} of the bytes."
)


def exchanged_text(measured: MeasuredRun) -> str:
    """What a step exchanges, such as "13.1 MB of gradients"."""
    launch = measured.timed.launch
    size_bytes = measured.network.gradient_bytes
    steps = round_steps(launch)
    if steps > 1:
        weights = f"{units.size(steps * size_bytes)} of weights" if size_bytes else "the weights"
        return f"{weights} every {steps:,} steps"
    if not size_bytes:
        return "the gradients"
    if launch.power_sgd_rank:
        return f"{units.size(size_bytes)} of PowerSGD's approximations"
    if any(matrix.as_factors for matrix in launch.matrices):
        return f"{units.size(size_bytes)} of gradients and their factors"
    return f"{units.size(size_bytes)} of gradients"
