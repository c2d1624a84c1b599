"""The changes that are worth pricing for a slow exchange."""

import math
import statistics
from collections import Counter

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.link_fault import LinkReason
from hvbench.analysis.model import exchange_changes as changes
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.link_changes import DropBadLinks, LinkLikeTheOthers, UseFabric
from hvbench.analysis.model.sending import USUAL_POWER_SGD_RANK, RuledOut, Sending, can_be_set
from hvbench.analysis.model.sending_changes import Compress, LocalSteps, PowerSgd, SendingChange, UseFactors
from hvbench.analysis.model.work_changes import Accumulate
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES

# More passes would gain more, but few models learn as well with a batch that is larger still.
_LESS_OFTEN = Accumulate(4)
# This leaves little of an exchange, and the ranks' weights have little time to drift apart.
_LOCAL_STEPS = 16
_MORE_LOCAL_STEPS_FACTOR = 4
_LINKS_FOR_SALE_BITS_PER_S = (1e9, 10e9, 25e9, 100e9, 200e9, 400e9, 800e9)
_WORTH_BUYING_FACTOR = 1.8
# On a faster link, converting and adding in float16 takes a slow CPU longer than the halved bytes save.
_FP16_PAYS_ON_CPUS_BITS_PER_S = 500e6
_MANY_COLLECTIVES = 4
_SLOW_CYCLE_MS = 10.0
_LEAST_FUSION_BYTES = 1 << 20
# An epoch's last step may have fewer passes.
_ROUNDING_UP = 0.1


def remedies_for_a_full_link(evidence: Evidence, link_bits_per_s: float, is_shared: bool = False) -> tuple[Change, ...]:
    launch = evidence.launch
    remedies: list[Change] = []
    if repeated_exchanges(evidence) > 1:  # Nobody should buy a link for bytes that need not be sent.
        return (_less_often(evidence),)
    if is_shared:
        remedies.append(changes.StopOtherTraffic())
    interface = evidence.measured.network.faster_interface
    faster_links = [rate for rate in _LINKS_FOR_SALE_BITS_PER_S if rate >= _WORTH_BUYING_FACTOR * link_bits_per_s]
    like_the_others = _link_like_the_others(evidence)
    fabric = _using_the_fabric(evidence)
    if fabric:
        remedies += fabric
    elif like_the_others and not is_shared:
        remedies += [like_the_others, *_without_bad_links(evidence, like_the_others)]
    elif interface:
        remedies.append(changes.FasterInterface(interface.advertised_bits_per_s, interface.name))
    elif faster_links and not is_shared:
        remedies.append(changes.FasterLink(faster_links[0]))
    if evidence.has_phases and launch.config.get("exchange.mode") == "vanilla":
        remedies.append(changes.WaitFree())
    is_on_cpus = any(rank.device == "cpu" for rank in launch.ranks)
    sending = Sending.of(launch)
    fp16_pays = not is_on_cpus or link_bits_per_s < _FP16_PAYS_ON_CPUS_BITS_PER_S
    can_take_fp16 = not (sending.fp16 or sending.power_sgd_rank) and sending.with_fp16() not in RuledOut.of(launch)
    if fp16_pays and can_take_fp16:
        remedies.append(Compress())
    return (*remedies, *_using_factors(evidence), _LESS_OFTEN, *_inexact_ways(evidence))


def _using_factors(evidence: Evidence) -> list[Change]:
    """For a run that has them switched off. Where they would not pay, they gain nothing and are left out."""
    can_use_them = any(matrix.factor_bytes for matrix in evidence.launch.matrices)
    return [UseFactors()] if can_use_them and not Sending.of(evidence.launch).factors else []


def _inexact_ways(evidence: Evidence) -> list[Change]:
    """They are worth their risk only where the link's rate is known to be the limit."""
    if evidence.link_fault and evidence.link_fault.reason is not LinkReason.RATE:
        return []
    sending = Sending.of(evidence.launch)
    ways: list[SendingChange] = [LocalSteps(max(_LOCAL_STEPS, _MORE_LOCAL_STEPS_FACTOR * sending.every_steps))]
    if not sending.is_inexact:
        ways.append(PowerSgd(USUAL_POWER_SGD_RANK))
    return [way for way in ways if can_be_set(evidence.launch, way.after(sending))]


def remedies_for_a_bad_path(evidence: Evidence, mending: Change) -> tuple[Change, ...]:
    """For loss and latency. Neither a faster link nor fewer bytes make a round trip or a timeout shorter."""
    remedies = [mending, *_using_the_fabric(evidence), *_without_bad_links(evidence, mending)]
    return (*remedies, joining_small_collectives(evidence) or _less_often(evidence))


def _link_like_the_others(evidence: Evidence) -> LinkLikeTheOthers | None:
    """The change for hosts whose link is slower than the rest, at the rate that the rest advertise or deliver."""
    fault = evidence.link_fault
    if fault is None or not fault.hosts:
        return None
    others = [link for host, link in evidence.measured.links.items() if host not in fault.hosts]
    rates = [link.advertised_bits_per_s for link in others if link.advertised_bits_per_s]
    if fault.good_paths:
        rates.append(8 * statistics.median(path.delivery_bytes_per_s for path in fault.good_paths))
    return LinkLikeTheOthers(tuple(fault.hosts), min(rates)) if rates else None


def _without_bad_links(evidence: Evidence, mending: Change) -> list[Change]:
    fault = evidence.link_fault
    if fault is None or not fault.hosts or fault.hosts_are_alternatives:
        return []
    hosts = [evidence.launch.hosts[rank.host].name for rank in evidence.launch.ranks]
    kept_slots = Counter(host for host in hosts if host not in fault.hosts)
    return [DropBadLinks(dict(kept_slots), mending)] if kept_slots else []


def _using_the_fabric(evidence: Evidence) -> list[Change]:
    bits_per_s = evidence.measured.network.idle_fabric_bits_per_s
    return [UseFabric(bits_per_s)] if bits_per_s else []


def remedies_for_a_slow_exchange(evidence: Evidence) -> tuple[Change, ...]:
    launch = evidence.launch
    environment = launch.hosts[0].environment
    cycle_ms = _number(environment, "HOROVOD_CYCLE_TIME")
    # A wrong setting is mended, and not lived with.
    joining = joining_small_collectives(evidence)
    if joining:
        return (joining,)
    if cycle_ms > _SLOW_CYCLE_MS and cycle_ms / 1000 > evidence.exchange_s.mean / 4:
        return (changes.ShorterCycle(cycle_ms),)
    if _number(environment, "HOROVOD_FUSION_THRESHOLD") < _LEAST_FUSION_BYTES:
        return (changes.FuseTensors(), _less_often(evidence))
    if evidence.on_gpus and launch.collectives in ("gloo", "mpi"):
        return (changes.UseNccl(), _less_often(evidence))
    return (*_using_the_fabric(evidence), *_using_factors(evidence), _less_often(evidence))


def joining_small_collectives(evidence: Evidence) -> changes.JoinCollectives | None:
    """The change for a loop whose own small collectives are many, and take a third of its exchange or more."""
    count = float(evidence.small_collectives.or_zero.mean())
    # On all ranks but the last, they also hold the wait for that rank.
    seconds = min(float(evidence.small_wait_s.or_zero.min(axis=1).mean()), evidence.exchange_s.mean)
    if count < _MANY_COLLECTIVES or seconds < evidence.exchange_s.mean / 3:
        return None
    return changes.JoinCollectives(count, seconds)


def repeated_exchanges(evidence: Evidence) -> int:
    """How often a step exchanges the same gradients. Two models that each exchange once, as in a GAN, count as once."""
    launch = evidence.launch
    if launch.program and launch.program.parallelism == "fsdp" and evidence.exchanges.mean > 1:
        # Its bytes hold the weights too. Its exchanges are counted for each shard, so two models count as once.
        return math.floor(evidence.exchanges.mean + _ROUNDING_UP)
    step_bytes = evidence.measured.network.gradient_bytes
    if not (evidence.exchanges.mean > 1 and step_bytes and launch.parameters):
        return 1
    value_bytes = FLOAT32_BYTES // 2 if launch.is_compressed else FLOAT32_BYTES
    copies = step_bytes / (value_bytes * launch.parameters)
    return max(1, math.floor(min(evidence.exchanges.mean, copies) + _ROUNDING_UP))


def _less_often(evidence: Evidence) -> Change:
    exchanges = repeated_exchanges(evidence)
    return changes.ExchangeOncePerStep(exchanges) if exchanges > 1 else _LESS_OFTEN


def _number(environment: dict[str, str], name: str) -> float:
    """The value of a variable, or NaN if it is not set to a number."""
    try:
        return float(environment[name])
    except (KeyError, ValueError):
        return math.nan
