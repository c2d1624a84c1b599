"""Sentences about how full the link is in a job without phases."""

from hvbench import units
from hvbench.analysis.evidence.link_load import LinkLoad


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
    if network.stated_bits_per_s and load.bytes_per_s != network.stated_bits_per_s / 8:
        text += f" So the link is faster than the stated {units.bit_rate(network.stated_bits_per_s / 8)}."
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

    claim = "stated" if network.stated_bits_per_s else "advertised"
    link = f"The {claim} link of {units.bit_rate(load.bytes_per_s)}"
    share = needed_bytes_per_s / load.bytes_per_s
    if share > 1:
        return (
            f"{text} {link} cannot carry this: the exchange alone would take "
            f"{units.duration(step_bytes / load.bytes_per_s)}. Either the link is faster than that or fewer bytes "
            "are sent; check that a monitor's MB/s were not read as Mbit/s."
        )
    text += f" {link} would then be busy for {share:.0%} of each step."
    if network.gradient_bytes_assumed:
        text += f" With float16 gradients it would be {share / 2:.0%}."
    return f"{text} NCCL's tree can send less than a ring."
