"""The gradient exchange: behind a full link, or slow although the link has room."""

import math

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.link_state import (
    NEAR_LINK_RATE,
    displaced_compute_s,
    exposed_cpu_work_s,
    link_is_full,
    queued_share,
    send_rates,
)
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.suspects.finding import Finding, listed, per_step, where
from hvbench.analysis.suspects.slow_ranks import stretched_share

_HARMLESS_SHARE = 0.1
_SLOW_CYCLE_MS, _USUAL_LATENCY_S = 10.0, 0.005
_LOSSY_SHARE = 0.01
# On a faster link, converting and adding in float16 takes a slow CPU longer than the halved bytes save.
_FP16_PAYS_ON_CPUS_BYTES_PER_S = 60e6


def exchange(evidence: Evidence) -> Finding | None:
    exchange_s = mean_of(evidence.exchange_s)
    if len(evidence.launch.ranks) == 1 or not exchange_s > 0:
        return None
    size = units.size(evidence.measured["network"]["gradient_bytes"])
    text = f"Exchanging {size} of gradients takes {per_step(evidence, exchange_s)}"
    hidden_s = mean_of(evidence.transfer_s) - exchange_s
    text += f", besides {units.duration(hidden_s)} during the backward pass." if hidden_s > 0 else "."
    return (_full_link if link_is_full(evidence) else _idle_link)(evidence, exchange_s, text)


def _full_link(evidence: Evidence, exchange_s: float, text: str) -> Finding:
    network, (rate, foreign_rate) = evidence.measured["network"], send_rates(evidence)
    interface, advertised = network["interface"], network["advertised_bits_per_s"]
    text += f" They flow at {units.bit_rate(rate)} on {interface}"
    if advertised and 8 * rate >= NEAR_LINK_RATE * advertised:
        text += f", which is all that its {units.bit_rate(advertised / 8)} allow."
    else:
        queued_s = np.nan_to_num(evidence.means("link_queued_s"))
        hosts = listed(evidence.launch.hosts[host].name for host in where(queued_s >= queued_s.max() / 2))
        text += f" and queue on {hosts} during {queued_share(evidence):.0%} of the exchange, so the path is full"
        text += f", although {interface} advertises {units.bit_rate(advertised / 8)}." if advertised else "."
    if (lost := max(host["retransmitted_share"] or 0 for host in network["hosts"])) >= _LOSSY_SHARE:
        text += f" About {lost:.0%} of the packets have to be sent again."
    advice = _fewer_bytes_or_sooner(evidence, rate) + _less_often(evidence, exchange_s)
    if foreign_rate > _HARMLESS_SHARE * rate:
        text += f" Other programs send {units.bit_rate(foreign_rate)} on it."
        advice = f"Stop that traffic; `ss -tip` on {network['host']} names it. {advice}"
    if faster := network["faster_interface"]:
        claim = units.bit_rate(faster["advertised_bits_per_s"] / 8)
        advice = (
            f"Every host also has {faster['name']}, at {claim}: `horovodrun --network-interfaces {faster['name']}`."
        )
    return Finding("link", exchange_s, text, advice)


def _idle_link(evidence: Evidence, exchange_s: float, text: str) -> Finding:
    launch, network, queued = evidence.launch, evidence.measured["network"], queued_share(evidence)
    if len(launch.hosts) == 1:
        text += " All ranks are on one host."
    elif not math.isnan(queued):
        text += f" The link has room: bytes queue for {network['interface']} during {queued:.0%} of it."
    elif not math.isnan(rate := send_rates(evidence)[0]):
        claim = network["advertised_bits_per_s"]
        text += f" They flow at {units.bit_rate(rate)} on {network['interface']}"
        text += f" of an advertised {units.bit_rate(claim / 8)}" if claim else ""
        text += "; its queue was not sampled, so the path may still be slower than the interface."
    work_s, latency_s = exposed_cpu_work_s(evidence), launch.allreduce_latency_s or 0.0
    if not math.isnan(work_s):
        text += f" Copying and adding them accounts for {units.duration(work_s)}."
    if latency_s > exchange_s / 4:
        text += f" Even one number takes {units.duration(latency_s)} to exchange."

    # CPUs must copy and add the gradients themselves. That is a fault only once it outweighs the rest of the step.
    unstretched_share = 1 - stretched_share(evidence)
    cost_s = exchange_s * unstretched_share
    displaced_s = displaced_compute_s(evidence)
    if evidence.on_gpus or exchange_s + displaced_s > evidence.mean_step_s / 2:
        cost_s += displaced_s * unstretched_share
        ordinary_s = 0.0
    else:
        copying_s = max(0.0, cost_s - latency_s) if math.isnan(work_s) else work_s
        ordinary_s = min(cost_s, copying_s + min(latency_s, _USUAL_LATENCY_S))
    return Finding("communication", cost_s, text, _advice_for_idle_link(evidence, exchange_s), ordinary_s=ordinary_s)


def _advice_for_idle_link(evidence: Evidence, exchange_s: float) -> str:
    launch = evidence.launch
    environment = launch.hosts[0].environment
    cycle_ms, fusion_bytes = (_number(environment, f"HOROVOD_{name}") for name in ("CYCLE_TIME", "FUSION_THRESHOLD"))
    if cycle_ms > _SLOW_CYCLE_MS and cycle_ms / 1000 > exchange_s / 4:
        return f"Horovod looks for work only every {cycle_ms:g} ms: `horovodrun --cycle-time-ms 5`."
    if fusion_bytes < 1 << 20:
        return "Horovod sends each tensor alone: `horovodrun --fusion-threshold-mb 128`."
    if evidence.on_gpus and launch.collectives != "nccl":
        return "The gradients take a detour through the CPUs: `hvbench setup --nccl`."
    return f"{_less_often(evidence, exchange_s)} `hvbench netbench` shows what the exchange can do alone."


def _number(environment: dict[str, str], name: str) -> float:
    try:
        return float(environment[name])
    except (KeyError, ValueError):
        return math.nan


def _fewer_bytes_or_sooner(evidence: Evidence, bytes_per_s: float) -> str:
    launch, ways = evidence.launch, []
    if launch.source == "train" and launch.config.get("exchange.mode") != "wait_free":
        ways.append("Send during the backward pass: --set exchange.mode=wait_free. ")
    fp16_pays = evidence.on_gpus or bytes_per_s < _FP16_PAYS_ON_CPUS_BYTES_PER_S
    if launch.source == "train" and fp16_pays and not launch.is_compressed:
        ways.append("Halve the bytes: --set exchange.compression=fp16. ")
    return "".join(ways)


def _less_often(evidence: Evidence, exchange_s: float) -> str:
    rest_s = max(evidence.mean_step_s - exchange_s, 1e-6)
    factor = 2 ** min(4, max(1, math.ceil(math.log2(exchange_s / rest_s / _HARMLESS_SHARE))))
    share = exchange_s / (exchange_s + factor * rest_s)
    if evidence.launch.source == "train":
        how = f"--set batch.accumulation={factor * (evidence.launch.stored_count('batch.accumulation') or 1)}"
    else:
        how = f"adding up {factor} batches' gradients first"
    return f"Exchange less often: {how} cuts it to {share:.0%} of a step, with a batch {factor} times as large."
