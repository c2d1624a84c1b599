"""How full the link is in a job without phases: as measured, or else as estimated from the gradients' size."""

from dataclasses import dataclass
from typing import Any, Self

from hvbench import units
from hvbench.analysis.link_state import NEAR_LINK_RATE

# A counter's period is not exact, so a full link can measure a little over its rate.
_OVER_FULL = 1.1
# Of a float32 ring's bytes, float16 gradients in a tree send about a quarter. Far less than that is not gradients.
_FEWEST_GRADIENT_SHARE = 0.1


@dataclass(frozen=True)
class LinkLoad:
    network: dict[str, Any]
    """As report.json has it."""
    bytes_per_s: float | None
    """The link's speed, unless it is not known or the traffic proves it wrong."""
    sent_bytes_per_s: float | None
    peak_bytes_per_s: float | None
    active_bytes_per_s: float | None
    """The mean without the capture's quiet start and end."""

    @classmethod
    def of(cls, network: dict[str, Any]) -> Self:
        busiest: dict[str, Any] = next((host for host in network["hosts"] if host["host"] == network["host"]), {})
        sent = busiest.get("mean_bytes_per_s")
        claims = [bits / 8 for bits in (network["stated_bits_per_s"], network["advertised_bits_per_s"]) if bits]
        speed = next((claim for claim in claims if (sent or 0) <= _OVER_FULL * claim), None)
        return cls(network, speed, sent, busiest.get("peak_bytes_per_s"), busiest.get("active_bytes_per_s"))

    def _fills_it(self, bytes_per_s: float | None) -> bool:
        if self.bytes_per_s is None or bytes_per_s is None:
            return False
        return bytes_per_s >= NEAR_LINK_RATE * self.bytes_per_s

    @property
    def is_measured_full(self) -> bool:
        return self._fills_it(self.sent_bytes_per_s) or self._fills_it(self.active_bytes_per_s)

    @property
    def is_estimated_full(self) -> bool:
        """Only where no traffic was measured: a measurement outweighs the estimate."""
        return self.sent_bytes_per_s is None and self._fills_it(self.network["needed_bytes_per_s"])

    @property
    def has_room(self) -> bool:
        """Whether the interface was measured, can have carried the gradients, and never came near the link's rate."""
        if self.bytes_per_s is None or self.sent_bytes_per_s is None or self._fills_it(self.peak_bytes_per_s):
            return False
        return self._can_have_carried_gradients

    @property
    def _can_have_carried_gradients(self) -> bool:
        return (self.sent_bytes_per_s or 0) > _FEWEST_GRADIENT_SHARE * (self.network["needed_bytes_per_s"] or 0)

    def measured_text(self) -> str:
        """Empty if no traffic was measured."""
        if self.sent_bytes_per_s is None:
            return ""
        network = self.network
        text = f"{network['host']} sent {units.bit_rate(self.sent_bytes_per_s)} on {network['interface']} on average"
        if self.bytes_per_s:
            share = self.sent_bytes_per_s / self.bytes_per_s
            text += f", {share:.0%} of the link's {units.bit_rate(self.bytes_per_s)}"
        if self.peak_bytes_per_s is not None:
            text += f", with a peak of {units.bit_rate(self.peak_bytes_per_s)}"
        if self.active_bytes_per_s and self.is_measured_full and not self._fills_it(self.sent_bytes_per_s):
            text += f". Without the quiet start and end of the capture it is {units.bit_rate(self.active_bytes_per_s)}"
        stated_bits_per_s = network["stated_bits_per_s"]
        if stated_bits_per_s and self.bytes_per_s != stated_bits_per_s / 8:
            return f"{text}. So the link is faster than the stated {units.bit_rate(stated_bits_per_s / 8)}."
        return f"{text}."

    def estimate_text(self, step_s: float) -> str:
        """What the gradients would ask of the link, and what that assumes. Empty if the facts are missing."""
        network = self.network
        needed = network["needed_bytes_per_s"]
        if not needed:
            return ""
        step_bytes = network["expected_bytes_per_step"]
        kind = "float32 gradients" if network["gradient_bytes_assumed"] else "gradients"
        text = (
            f"Assuming a ring allreduce of {units.size(network['gradient_bytes'])} of {kind} in every step, a host "
            f"sends {units.size(step_bytes)}, so a step of {units.duration(step_s)} needs about {units.size(needed)}/s "
            f"({units.bit_rate(needed)})."
        )
        if self.sent_bytes_per_s is not None and not self._can_have_carried_gradients:
            return (
                f"{text} Far less was measured, so the gradients may go another way, such as RDMA, or the capture "
                "may be of another time."
            )
        if self.sent_bytes_per_s is not None:
            return f"{text} That is an estimate, and the measured traffic outweighs it."
        if self.bytes_per_s is None:
            return text
        claim = "stated" if network["stated_bits_per_s"] else "advertised"
        link = f"The {claim} link of {units.bit_rate(self.bytes_per_s)}"
        share = needed / self.bytes_per_s
        if share > 1:
            return (
                f"{text} {link} cannot carry this: the exchange alone would take "
                f"{units.duration(step_bytes / self.bytes_per_s)}. Either the link is faster than that or fewer bytes "
                "are sent; check that a monitor's MB/s were not read as Mbit/s."
            )
        text += f" {link} would then be busy for {share:.0%} of each step."
        if network["gradient_bytes_assumed"]:
            text += f" With float16 gradients it would be {share / 2:.0%}."
        return f"{text} NCCL's tree can send less than a ring."
