"""The words for a link that is full, lossy or long, and for an exchange that is slow for another reason."""

from hvbench import units
from hvbench.analysis.causes.exchange import BadPath, ExchangeTime, FullLink, SlowExchange
from hvbench.analysis.evidence.link_fault import LinkFault, LinkReason
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.evidence.paths import Path
from hvbench.analysis.measures.links import FABRIC
from hvbench.analysis.measures.local_steps import round_steps
from hvbench.analysis.measures.network import Network, Reconciliation
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.link_load import transport_text, wire_text
from hvbench.reports.wording.phrases import sentences
from hvbench.reports.wording.sending import exchanged_text

_LOSSY_SHARE = 0.01
_MOST_PATHS_LISTED = 4
_EVEN_SHARE = 0.9
_SELDOM_SHARE = 0.4
_NOTICEABLE_SHARE_OF_STEP = 0.02


def full_link(facts: FullLink, scene: Scene) -> Words:
    network = scene.measured.network
    fault = facts.fault
    parts = [_time_text(facts.time, scene), _fullness_text(facts, scene)]
    if fault.good_paths:
        slowest = units.bit_rate(fault.bad_paths[0].delivery_bytes_per_s)
        others = units.bit_rate(fault.good_paths[0].delivery_bytes_per_s)
        parts.append(f"They arrive at {slowest} {_ways(fault.bad_paths)}, and elsewhere at {others} or more.")
    parts.append(_whose_link(fault, scene))
    resent_share = max((host.retransmitted_share or 0 for host in network.hosts), default=0)
    if fault.reason is None:
        parts.append(
            f"About {resent_share:.1%} of the packets have to be sent again, and this run does not show whether that "
            "is the cause of the queue or its effect."
        )
    elif resent_share >= _LOSSY_SHARE:
        parts.append(f"About {resent_share:.0%} of the packets have to be sent again, as when a full queue overflows.")
    if facts.foreign_bytes_per_s is not None:
        parts.append(f"Other programs send {units.bit_rate(facts.foreign_bytes_per_s)} on it.")
    return Words(sentences(*parts, idle_fabric_text(network)))


def bad_path(facts: BadPath, scene: Scene) -> Words:
    fault = facts.fault
    finding, mending = _loss(fault) if fault.reason is LinkReason.LOSS else _latency(fault)
    evidence = sentences(
        _time_text(facts.time, scene),
        finding,
        _whose_link(fault, scene),
        _rate_text(fault),
        idle_fabric_text(scene.measured.network),
    )
    return Words(evidence, mending=mending)


def _rate_text(fault: LinkFault) -> str:
    path = fault.overflowing_path
    if path is None:
        return "The link is not full, so more bandwidth would not help."
    return (
        f"TCP's bursts also overflow a queue {_ways([path])}, which adds {units.duration(path.queueing_s)} and drops "
        f"{path.loss_share:.1%} of the packets, so that path's rate may be a limit too."
    )


def _loss(fault: LinkFault) -> tuple[str, str]:
    """What shows the loss, and how to mend it."""
    share = sum(path.lost_packets for path in fault.bad_paths) / sum(path.packets for path in fault.bad_paths)
    finding = f"TCP waits for lost packets: {share:.1%} of those {_ways(fault.bad_paths)} have to be sent again."
    where = f"on the link of {_either(fault)}" if fault.hosts else "between the hosts"
    mending = (
        f"Stop the loss {where}: `ip -s link`, `ethtool -S` and the switch's counters show a bad cable or port, and a "
        "firewall or a rate limiter may drop packets too."
    )
    return finding, mending


def _latency(fault: LinkFault) -> tuple[str, str]:
    """What shows the latency, and how to mend it."""
    round_trip = units.duration(fault.bad_paths[0].least_round_trip_s)
    finding = f"It waits for the network's latency: even the quickest round trip {_ways(fault.bad_paths)} takes "
    if fault.good_paths:
        finding += f"{round_trip}, against {units.duration(fault.good_paths[0].least_round_trip_s)} elsewhere."
    else:
        finding += f"{round_trip}."
    move = f"Move {_either(fault)} closer to the other hosts" if fault.hosts else "Move the hosts closer together"
    return finding, f"{move}: into one zone or placement group, with no tunnel or VPN between them."


def _ways(paths: list[Path]) -> str:
    """Such as "from b to c, c to d"."""
    ways = [f"{path.sender} to {path.receiver or 'another host'}" for path in paths]
    return f"from {units.listed(sorted(ways), _MOST_PATHS_LISTED)}"


def _either(fault: LinkFault) -> str:
    return " or ".join(fault.hosts) if fault.hosts_are_alternatives else units.listed(fault.hosts)


def _whose_link(fault: LinkFault, scene: Scene) -> str:
    if fault.hosts_are_alternatives:
        return f"The fault is in the link of host {_either(fault)}; the records do not tell which."
    if len(fault.hosts) == 1:
        return f"The bad link is that of host {fault.hosts[0]}."
    if fault.hosts:
        return f"The bad links are those of the hosts {units.listed(fault.hosts)}."
    if fault.bad_paths and len(scene.launch.hosts) == 2:
        return "With two hosts, it may be the link of either."
    if fault.bad_paths and not fault.good_paths:
        return "All hosts' links are alike in this."
    return ""


def slow_exchange(facts: SlowExchange, scene: Scene) -> Words:
    small = facts.small_collectives
    if small:
        return Words(
            f"Collectives take {scene.of_a_step(facts.time.exposed_s)}. Of that, {units.duration(small.seconds)} go to "
            f"{small.count:.0f} small ones that your loop makes besides exchanging the gradients."
        )
    parts = [_time_text(facts.time, scene), _room_text(facts, scene), idle_fabric_text(scene.measured.network)]
    if scene.measured.network.idle_fabric_bits_per_s is None:
        parts.append(transport_text(scene.launch))
    if facts.copying_s is not None:
        parts.append(f"Copying and adding the gradients accounts for {units.duration(facts.copying_s)}.")
    if facts.displaced_s >= _NOTICEABLE_SHARE_OF_STEP * scene.step_s:
        parts.append(f"It also slows the backward pass by {units.duration(facts.displaced_s)}.")
    if facts.latency_s is not None:
        parts.append(f"Even one number takes {units.duration(facts.latency_s)} to exchange.")
    return Words(sentences(*parts), next_step="`hvbench netbench` shows what the exchange can do alone.")


def idle_fabric_text(network: Network) -> str:
    """That NCCL does not use the hosts' RDMA ports, or an empty text if it does or they have none."""
    if network.idle_fabric_bits_per_s is None:
        return ""
    rate = units.bit_rate(network.idle_fabric_bits_per_s / 8)
    return f"NCCL sends by TCP, and does not use the RDMA ports of {rate} that every host has."


def _time_text(time: ExchangeTime, scene: Scene) -> str:
    text = f"Exchanging {exchanged_text(scene.measured)} takes {scene.of_a_step(time.exposed_s)}"
    if round_steps(scene.launch) > 1:
        text += " on average"
    if time.hidden_s > 0:
        text += f", besides {units.duration(time.hidden_s)} during the backward pass"
    if time.repeats > 1:
        return f"{text}. That is the same gradients {time.repeats} times, once after each pass."
    return f"{text}."


def _fullness_text(facts: FullLink, scene: Scene) -> str:
    network = scene.measured.network
    flow = f"They flow at {units.bit_rate(facts.time.bytes_per_s)} on {network.interface}"
    advertised = _advertised(network)
    fault = facts.fault
    if fault.is_estimate:
        return wire_text(LinkLoad.of(network))
    if fault.full_hosts:
        link = scene.measured.links[(fault.hosts or fault.full_hosts)[0]]
        rate = units.bit_rate((link.advertised_bits_per_s or 0) / 8)
        if fault.hosts:
            return f"{flow}, which is all that the {rate} of {link.host} allow. Other hosts advertise more."
        if (link.usable_bits_per_s or 0) < _EVEN_SHARE * (link.advertised_bits_per_s or 0):
            return f"{flow}, which fills the busiest of its ports, although all together have {rate}."
        return f"{flow}, which is all that its {rate} allow."
    if fault.bad_paths and (facts.time.queued_share or 0) < _SELDOM_SHARE:
        path = fault.bad_paths[0]
        return (
            f"{flow}. A queue on the way adds {units.duration(path.queueing_s)} to a round trip of "
            f"{units.duration(path.least_round_trip_s)}, so the path is full."
        )
    text = (
        f"{flow} and queue on {units.listed(facts.queueing_hosts)} during {units.percent(facts.time.queued_share)} "
        "of the exchange, so the path is full"
    )
    if advertised:
        text += f", although {network.interface} advertises {advertised}"
    return f"{text}."


def _room_text(facts: SlowExchange, scene: Scene) -> str:
    """What is known of the link under an exchange that is not blamed on it."""
    network = scene.measured.network
    if not scene.launch.hosts_known:
        return "Import again with --hosts and --link to judge the link."
    if len(scene.launch.hosts) == 1:
        return "All ranks are on one host."
    load = LinkLoad.of(network)
    if load.sent_bytes_per_s is None and load.ring_s is not None:
        return wire_text(load)
    if facts.link_is_full:
        return f"The link of {network.interface} is full, but a faster one would save little of that time."
    if facts.link_may_be_full:
        return (
            f"They flow at {units.bit_rate(facts.time.bytes_per_s)} or more on {network.interface}, of an advertised "
            f"{_advertised(network)}. The link may well be full, because on a GPU the time during the backward pass "
            "includes waiting for the gradients to be computed."
        )
    if facts.time.queued_share is not None:
        queue = f"bytes queue for {network.interface} during {facts.time.queued_share:.0%} of it"
        if facts.time.queued_share < _SELDOM_SHARE:
            return f"The link has room: {queue}."
        return f"The link is not shown to be full, but it may set a part of that time: {queue}."
    if facts.time.bytes_per_s is None and network.reconciliation is Reconciliation.OTHER_PATH:
        return f"Too few bytes for that cross {network.interface}, so they take a way that was not sampled."
    if facts.time.bytes_per_s is None:
        return ""
    text = f"They flow at {units.bit_rate(facts.time.bytes_per_s)} on {network.interface}"
    if _advertised(network):
        text += f" of an advertised {_advertised(network)}"
    if network.interface == FABRIC:
        return f"{text}. RDMA has no sockets to read, so a slower path, lost packets and latency cannot be ruled out."
    return f"{text}; its queue was not sampled, so the path may still be slower than the interface."


def _advertised(network: Network) -> str:
    """The interface's advertised rate, or an empty text if it has none."""
    if not network.advertised_bits_per_s:
        return ""
    return units.bit_rate(network.advertised_bits_per_s / 8)
