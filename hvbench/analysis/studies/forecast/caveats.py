"""What the reader of a fit to several points must know that it rests on."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.model.sending import Sending
from hvbench.analysis.studies.forecast.points import MeasuredPoint
from hvbench.analysis.studies.forecast.pool import MAX_FITTED_POINTS, Pool, with_a_transport

# A point that is this many times as slow or fast as the fit says is more than noise.
_MISFIT_FACTOR = 1.5
_MOST_OVER_TCP_BITS_PER_S = 25e9


class Caveat(enum.Enum):
    ONE_SETUP = enum.auto()
    EXTRAPOLATION = enum.auto()
    CALIBRATED = enum.auto()
    NCCL_ASSUMED = enum.auto()
    NO_LINK_MEASURED = enum.auto()
    LINK_ASSUMED = enum.auto()
    ONLY_TWO_HOSTS = enum.auto()
    MEASURED_LINK_NOT_KNOWN = enum.auto()
    GRADIENTS_NOT_KNOWN = enum.auto()
    TRANSPORT_ASSUMED = enum.auto()
    TRANSPORT_NOT_MEASURED = enum.auto()
    FAST_LINK_OVER_TCP = enum.auto()
    OTHER_BATCH = enum.auto()
    LARGER_BATCH = enum.auto()
    OTHER_GRADIENTS = enum.auto()
    SENDING_NOT_MEASURED = enum.auto()
    MATRICES_NOT_KNOWN = enum.auto()
    POWER_SGD = enum.auto()
    LOCAL_STEPS = enum.auto()
    MORE_RANKS_PER_HOST = enum.auto()
    THINNED = enum.auto()


@dataclass(frozen=True)
class Misfit:
    point: MeasuredPoint
    fitted_s: float


def caveats(pool: Pool, asked: Sequence[Setup]) -> list[Caveat]:
    measured = [observation.setup for observation in pool.observations]
    measured_across = [setup for setup in measured if setup.hosts > 1]
    asked_across = [setup for setup in asked if setup.hosts > 1]

    def is_new(*names: str, among: Sequence[Setup] = asked, beside: Sequence[Setup] = measured) -> bool:
        """Whether a choice has values of these fields that no measurement has."""
        known = {tuple(getattr(setup, name) for name in names) for setup in beside}
        return any(tuple(getattr(setup, name) for name in names) not in known for setup in among)

    def is_beyond(name: str) -> bool:
        return max(getattr(setup, name) or 0 for setup in asked) > max(getattr(setup, name) or 0 for setup in measured)

    has_new_link = is_new("link_bits_per_s", among=asked_across, beside=measured_across)
    has_new_stack = is_new("stack", among=asked_across, beside=measured_across)
    lacks_transport = any(point.setup.stack.transport is None for point in pool.points if point.setup.hosts > 1)
    without_a_link = [setup for setup in asked_across if setup.link_bits_per_s is None]
    is_nccl = pool.reference.setup.stack.is_nccl
    applies = {
        Caveat.ONE_SETUP: len(set(measured)) == 1 and not pool.reference.times.work_s > 0,
        Caveat.EXTRAPOLATION: is_beyond("ranks") or is_beyond("hosts"),
        Caveat.CALIBRATED: pool.calibration is not None,
        Caveat.NCCL_ASSUMED: is_nccl and all(setup.stack.collectives is None for setup in measured),
        Caveat.NO_LINK_MEASURED: bool(asked_across) and not measured_across,
        Caveat.LINK_ASSUMED: is_new("stack", "link_bits_per_s", among=without_a_link, beside=measured_across),
        Caveat.ONLY_TWO_HOSTS: {setup.hosts for setup in measured_across} == {2} and is_beyond("hosts"),
        Caveat.MEASURED_LINK_NOT_KNOWN: has_new_link and any(not setup.link_bits_per_s for setup in measured_across),
        Caveat.GRADIENTS_NOT_KNOWN: measured[0].gradient_bytes is None
        and (has_new_link or has_new_stack or is_new("gradient_bytes")),
        Caveat.TRANSPORT_ASSUMED: is_nccl and lacks_transport and (has_new_link or has_new_stack),
        Caveat.TRANSPORT_NOT_MEASURED: bool(measured_across) and has_new_stack,
        Caveat.FAST_LINK_OVER_TCP: is_nccl and has_new_link and any(map(_outruns_tcp, asked_across)),
        Caveat.OTHER_BATCH: len({setup.batch for setup in measured}) == 1 and is_new("batch"),
        Caveat.LARGER_BATCH: is_beyond("batch"),
        Caveat.OTHER_GRADIENTS: is_new("gradient_bytes"),
        Caveat.SENDING_NOT_MEASURED: not {_form(setup) for setup in asked if setup.ranks > 1}
        <= {_form(setup) for setup in measured},
        Caveat.MATRICES_NOT_KNOWN: any(setup.payload.size_is_assumed for setup in asked),
        Caveat.POWER_SGD: any(setup.sending.power_sgd_rank and setup.ranks > 1 for setup in asked),
        Caveat.LOCAL_STEPS: any(setup.sending.every_steps > 1 and setup.ranks > 1 for setup in asked),
        Caveat.MORE_RANKS_PER_HOST: is_beyond("ranks_per_host"),
        Caveat.THINNED: len(pool.points) > MAX_FITTED_POINTS,
    }
    return [caveat for caveat in Caveat if applies[caveat]]


def _form(setup: Setup) -> tuple[bool, bool, bool]:
    """Whether the setup sends factors, sends by PowerSGD, and takes local steps."""
    sending = setup.sending if setup.ranks > 1 else Sending()
    return setup.payload.gathered_bytes > 0, sending.power_sgd_rank is not None, sending.every_steps > 1


def _outruns_tcp(setup: Setup) -> bool:
    return setup.stack.transport == "tcp" and (setup.link_bits_per_s or 0) > _MOST_OVER_TCP_BITS_PER_S


def misfits(pool: Pool) -> list[Misfit]:
    """The measured points that the fit is far from, the farthest first."""
    setups = list(dict.fromkeys(point.setup for point in pool.points))[: 10 * MAX_FITTED_POINTS]
    fitted_s = dict(zip(setups, pool.fit.likely([with_a_transport(setup) for setup in setups]).step_s, strict=True))
    found = [Misfit(point, fitted_s[point.setup]) for point in pool.points if point.setup in fitted_s]
    found.sort(key=_distance, reverse=True)
    return [misfit for misfit in found if _distance(misfit) > math.log(_MISFIT_FACTOR)]


def _distance(misfit: Misfit) -> float:
    return abs(math.log(misfit.point.times.step_s / misfit.fitted_s))
