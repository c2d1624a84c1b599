"""Sentences about how full the link is in a job without phases."""

from hvbench import units
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.rundir.manifest import Launch


def measured_text(load: LinkLoad) -> str:
    """The traffic that was measured, or an empty text if none was."""
    if load.sent_bytes_per_s is None:
        return ""
    network = load.network
    text = f"{network.host} sent {units.bit_rate(load.sent_bytes_per_s)} on {network.interface} on average"
    if load.bytes_per_s:
        text += f", {load.sent_bytes_per_s / load.bytes_per_s:.0%} of the link's {units.bit_rate(load.bytes_per_s)}"
    if load.peak_bytes_per_s is not None:
        text += f", with a peak of {units.bit_rate(load.peak_bytes_per_s)}"
    text += "."
    if load.is_measured_full and not load.is_filled_by(load.sent_bytes_per_s):
        text += f" Without the quiet start and end of the capture it is {units.bit_rate(load.active_bytes_per_s)}."
    stated_bytes_per_s = (network.stated_bits_per_s or 0.0) / 8
    if 0 < stated_bytes_per_s < load.sent_bytes_per_s and load.bytes_per_s != stated_bytes_per_s:
        text += f" So the link is faster than the stated {units.bit_rate(stated_bytes_per_s)}."
    return text


def estimate_text(load: LinkLoad, step_s: float | None) -> str:
    """What the gradients would ask of the link and what that assumes, or an empty text if the facts are missing."""
    network = load.network
    needed_bytes_per_s = network.needed_bytes_per_s
    step_bytes = network.expected_bytes_per_step
    if not needed_bytes_per_s or not step_bytes:
        return ""
    kind = "float32 gradients" if network.gradient_bytes_assumed else "gradients"
    text = (
        f"Assuming a ring allreduce of {units.size(network.gradient_bytes)} of {kind} in every step, a host sends "
        f"{units.size(step_bytes)}, so a step of {units.duration(step_s)} needs about "
        f"{units.size(needed_bytes_per_s)}/s ({units.bit_rate(needed_bytes_per_s)})."
    )
    if load.sent_bytes_per_s is not None:
        if load.can_have_carried_gradients:
            return f"{text} That is an estimate, and the measured traffic outweighs it."
        return (
            f"{text} Far less was measured, so the gradients may go another way, such as RDMA, or the capture may be "
            "of another time."
        )
    if load.bytes_per_s is None:
        return text

    link = f"The {_link(load)}"
    share = needed_bytes_per_s / load.bytes_per_s
    least_share = (network.least_needed_bytes_per_s or needed_bytes_per_s) / load.bytes_per_s
    if least_share <= 1 < share:
        return f"{text} {link} cannot carry that, and NCCL's tree would keep it busy for {least_share:.0%} of a step."
    if share > 1:
        return (
            f"{text} {link} cannot carry this: the exchange alone would take "
            f"{units.duration(step_bytes / load.bytes_per_s)}. Either the link is faster than that or fewer bytes "
            "are sent; give only the parameters that are trained, and check that a monitor's MB/s were not read "
            "as Mbit/s."
        )
    text += f" {link} would then be busy for {share:.0%} of each step."
    if network.gradient_bytes_assumed:
        text += f" With float16 gradients it would be {share / 2:.0%}."
    if least_share < share:
        text += f" With NCCL's tree in place of a ring it would be {least_share:.0%} or more."
    return text


def wire_text(load: LinkLoad) -> str:
    """How long the gradients need on a link whose traffic was not measured."""
    text = f"No traffic was measured, but a ring's bytes need {units.duration(load.ring_s)} on the {_link(load)}"
    if load.tree_s != load.ring_s:
        text += f", and those of NCCL's tree {units.duration(load.tree_s)} or more"
    return f"{text.removesuffix(',')}."


def baseline_text(load: LinkLoad) -> str:
    """What scaling costs, or an empty text if the step on one host is not known."""
    added_s = load.network.added_by_hosts_s
    share = load.network.added_by_hosts_share
    if added_s is None or share is None:
        return ""
    if added_s <= 0:
        return "A step takes no longer than on one host, so the limit is whatever limits one host."
    text = f"A step takes {units.duration(added_s)} longer than on one host, so scaling costs {share:.0%} of it"
    if load.scales_well:
        return f"{text}, and the limit is whatever limits one host."
    return f"{text}, if each rank has the same batch in both."


def transport_text(launch: Launch) -> str:
    """That NCCL's log shows TCP between the hosts, or an empty text if it does not."""
    if launch.transport != "tcp":
        return ""
    on = f" on {units.listed(launch.interfaces)}" if launch.interfaces else ""
    why = f' Its log says "{launch.rdma_fault}".' if launch.rdma_fault else ""
    return f"NCCL sends by TCP sockets{on}, and not by RDMA.{why}"


def _link(load: LinkLoad) -> str:
    """Such as "stated link of 10 Gbit/s"."""
    network = load.network
    rate = units.bit_rate(load.bytes_per_s)
    if load.bytes_per_s != network.benchmarked_bytes_per_s:
        return f"{'stated' if network.stated_bits_per_s else 'advertised'} link of {rate}"
    if network.stated_bits_per_s:
        return f"link, benchmarked at {rate} and stated as {units.bit_rate(network.stated_bits_per_s / 8)},"
    return f"benchmarked link of {rate}"
