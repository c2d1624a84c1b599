"""The words for a full link, and for an exchange that is slow for another reason."""

from hvbench import units
from hvbench.analysis.causes.exchange import ExchangeTime, FullLink, SlowExchange
from hvbench.analysis.measures.network import Network
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.phrases import listed, sentences

_LOSSY_SHARE = 0.01
_NOTICEABLE_SHARE_OF_STEP = 0.02


def full_link(facts: FullLink, scene: Scene) -> Words:
    network = scene.measured.network
    parts = [_time_text(facts.time, scene), _fullness_text(facts, network)]
    resent_share = max((host.retransmitted_share or 0 for host in network.hosts), default=0)
    if resent_share >= _LOSSY_SHARE:
        parts.append(f"About {resent_share:.0%} of the packets have to be sent again.")
    if facts.foreign_bytes_per_s is not None:
        parts.append(f"Other programs send {units.bit_rate(facts.foreign_bytes_per_s)} on it.")
    return Words(sentences(*parts))


def slow_exchange(facts: SlowExchange, scene: Scene) -> Words:
    small = facts.small_collectives
    if small:
        return Words(
            f"Collectives take {scene.of_a_step(facts.time.exposed_s)}. Of that, {units.duration(small.seconds)} go to "
            f"{small.count:.0f} small ones that your loop makes besides exchanging the gradients."
        )
    parts = [_time_text(facts.time, scene), _room_text(facts, scene)]
    if facts.copying_s is not None:
        parts.append(f"Copying and adding the gradients accounts for {units.duration(facts.copying_s)}.")
    if facts.displaced_s >= _NOTICEABLE_SHARE_OF_STEP * scene.step_s:
        parts.append(f"It also slows the backward pass by {units.duration(facts.displaced_s)}.")
    if facts.latency_s is not None:
        parts.append(f"Even one number takes {units.duration(facts.latency_s)} to exchange.")
    return Words(sentences(*parts), next_step="`hvbench netbench` shows what the exchange can do alone.")


def _time_text(time: ExchangeTime, scene: Scene) -> str:
    gradient_bytes = scene.measured.network.gradient_bytes
    gradients = f"{units.size(gradient_bytes)} of gradients" if gradient_bytes else "the gradients"
    text = f"Exchanging {gradients} takes {scene.of_a_step(time.exposed_s)}"
    if time.hidden_s > 0:
        text += f", besides {units.duration(time.hidden_s)} during the backward pass"
    if time.repeats > 1:
        return f"{text}. That is the same gradients {time.repeats} times, once after each pass."
    return f"{text}."


def _fullness_text(facts: FullLink, network: Network) -> str:
    flow = f"They flow at {units.bit_rate(facts.time.bytes_per_s)} on {network.interface}"
    advertised = _advertised(network)
    if facts.is_at_advertised_rate:
        return f"{flow}, which is all that its {advertised} allow."
    text = (
        f"{flow} and queue on {listed(facts.queueing_hosts)} during {units.percent(facts.time.queued_share)} of the "
        "exchange, so the path is full"
    )
    if advertised:
        text += f", although {network.interface} advertises {advertised}"
    return f"{text}."


def _room_text(facts: SlowExchange, scene: Scene) -> str:
    """What is known of the link under an exchange that is not blamed on it."""
    network = scene.measured.network
    if len(scene.launch.hosts) == 1:
        return "All ranks are on one host."
    if facts.link_is_full:
        return f"The link of {network.interface} is full, but a faster one would save little of that time."
    if facts.time.queued_share is not None:
        return f"The link has room: bytes queue for {network.interface} during {facts.time.queued_share:.0%} of it."
    if facts.time.bytes_per_s is None:
        return ""
    text = f"They flow at {units.bit_rate(facts.time.bytes_per_s)} on {network.interface}"
    if _advertised(network):
        text += f" of an advertised {_advertised(network)}"
    return f"{text}; its queue was not sampled, so the path may still be slower than the interface."


def _advertised(network: Network) -> str:
    """The interface's advertised rate, or an empty text if it has none."""
    if not network.advertised_bits_per_s:
        return ""
    return units.bit_rate(network.advertised_bits_per_s / 8)
