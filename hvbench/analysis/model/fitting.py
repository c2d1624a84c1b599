"""Fitting the terms of a step to a stretch of a run. Unchanged, the likely terms give the measured step."""

import dataclasses
import math

import numpy as np

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.evidence.link_state import copying_s, displaced_compute_s, send_rates
from hvbench.analysis.measures.network import Network
from hvbench.analysis.model.backends import Backend, Stack
from hvbench.analysis.model.exchange import Exchange, MeasuredExchange, Overlap
from hvbench.analysis.model.payload import Gradients, Payload
from hvbench.analysis.model.sending import Sending
from hvbench.analysis.model.terms import (
    ASSUMED_DOUBT,
    LEAST_DRIFT,
    LINK_DOUBT,
    UNSURE_LINK_DOUBT,
    Lean,
    Terms,
    assumed_window_s,
    passes_of,
)
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES

# However full its link, a job without phases is taken to compute alone for this share of a step.
_LEAST_COMPUTE_SHARE = 0.05
# The backward pass, which can hide an exchange, takes about twice as long as the forward pass, which cannot.
_BACKWARD_PER_FORWARD = 2.0


def fit_terms(evidence: Evidence, waiting_share: float | None = None) -> dict[Lean, Terms]:
    """The terms of a stretch, for each lean. `waiting_share` is the share of an untimed step that a rank waits."""
    if evidence.has_phases:
        return _for_each_lean(_fit_to_phases(evidence))
    whole_steps = _fit_to_whole_steps(evidence)
    load = LinkLoad.of(evidence.measured.network)
    if load.scales_badly:
        leaning = _for_each_lean(whole_steps)
        return {lean: _against_one_host(leaning[lean], load) for lean in Lean}
    if load.full_share is not None and load.bytes_per_s is not None:
        leaning = _for_each_lean(whole_steps)
        return {lean: _with_a_full_link(leaning[lean], load.full_share, load.bytes_per_s) for lean in Lean}
    if waiting_share is not None:
        return _for_each_lean(_with_waiting(whole_steps, waiting_share))
    return _for_each_lean(whole_steps)


def _for_each_lean(terms: Terms) -> dict[Lean, Terms]:
    return {lean: dataclasses.replace(terms, lean=lean) for lean in Lean}


def _fit_to_phases(evidence: Evidence) -> Terms:
    launch = evidence.launch
    # A rank whose wait was not timed in some step is taken to have worked as usual in it.
    work_s = np.where(np.isnan(evidence.work_s.values), evidence.work_s.mean, evidence.work_s.values)
    last_s = (evidence.beside_work_s + work_s).max(axis=1)

    overlap = _overlap(evidence)
    gradients = Gradients.of_run(evidence.measured, "gpu" if evidence.on_gpus else "cpu")
    payload = _timed_payload(evidence, gradients)
    measured_exchange = _measured_exchange(evidence, overlap, payload)
    exchange = Exchange.explaining(measured_exchange)
    # Nothing says whether the user's code, and the collecting and compiling that come with it, follow each pass.
    with_each_pass_s = np.nansum([evidence.user_code_s.mean, evidence.gc_s.mean, evidence.compile_s.mean])
    once_s = np.nansum([evidence.update_s.mean, evidence.other_s.mean - with_each_pass_s, overlap.cpu_s])
    return Terms(
        evidence=evidence,
        lean=Lean.LIKELY,
        ranks=len(launch.ranks),
        hosts=len(launch.hosts),
        input_s=evidence.input_s.or_zero,
        user_code_s=evidence.user_code_s.values,
        gc_s=evidence.gc_s.or_zero,
        compile_s=evidence.compile_s.or_zero,
        work_s=work_s,
        stack=measured_exchange.stack,
        gradients=gradients,
        sending=Sending.of(launch),
        exchange=exchange,
        timed_payload=payload,
        overlap=overlap,
        saving_s=evidence.saving_s.mean,
        between_steps_s=evidence.between_steps_s.mean,
        skew_s=float(last_s.mean()) + evidence.exchange_s.mean - evidence.step_s.mean,
        unmodelled_exchange_s=evidence.exchange_s.mean - exchange.exposed_s(overlap),
        once_s=float(once_s),
        software_doubt=1 + LEAST_DRIFT if exchange.software_is_measured else ASSUMED_DOUBT,
        link_doubt=UNSURE_LINK_DOUBT if launch.collectives == "mpi" else LINK_DOUBT,
    )


def _timed_payload(evidence: Evidence, gradients: Gradients) -> Payload:
    launch = evidence.launch
    return gradients.recorded_payload(Sending.of(launch), max(1, len(launch.ranks)), passes_of(evidence))


def _overlap(evidence: Evidence) -> Overlap:
    launch = evidence.launch
    window_s = evidence.overlap_window_s.mean
    if len(launch.ranks) == 1:
        window_s = assumed_window_s(evidence)
    return Overlap(
        early_share=launch.early_share or 0.0,
        window_s=window_s,
        shares_cores=not evidence.on_gpus,
        cpu_s=displaced_compute_s(evidence),
    )


def _measured_exchange(evidence: Evidence, overlap: Overlap, payload: Payload) -> MeasuredExchange:
    launch = evidence.launch
    network = evidence.measured.network
    value_bytes = FLOAT32_BYTES // 2 if launch.is_compressed else FLOAT32_BYTES
    seconds = evidence.transfer_s.mean
    sent_bytes = send_rates(evidence).job_bytes_per_s * evidence.sending_s
    if len(launch.hosts) == 1:
        sent_bytes = 0.0
    elif not sent_bytes > 0:
        sent_bytes = network.expected_bytes_per_step or 0.0
    if overlap.shares_cores and evidence.link_fault is None:
        # Then a bucket in flight mostly waits for its turn on a core.
        seconds = min(seconds, evidence.exchange_s.mean + overlap.cpu_s)
    gradient_bytes = network.gradient_bytes or value_bytes * (launch.parameters or 0)
    stack = Stack.of_run(evidence.measured)
    if len(launch.hosts) > 1 and seconds > 0:
        stack = stack.able_to_reach(sent_bytes / seconds)
    return MeasuredExchange(
        seconds=seconds,
        ranks=len(launch.ranks),
        hosts=len(launch.hosts),
        stack=stack,
        gradient_bytes=gradient_bytes,
        sent_bytes=sent_bytes,
        latency_s=max(evidence.exchange_latency_s, payload.collectives * (launch.allreduce_latency_s or 0.0)),
        cpu_s=copying_s(evidence),
        link_is_full=evidence.link_is_full,
        advertised_bytes_per_s=_claimed_bytes_per_s(network),
    )


def _claimed_bytes_per_s(network: Network) -> float:
    if network.advertised_bits_per_s:
        return network.advertised_bits_per_s / 8
    return LinkLoad.of(network).bytes_per_s or math.nan


def _fit_to_whole_steps(evidence: Evidence) -> Terms:
    """The terms of steps whose exchange was not timed, so that it is part of their work."""
    if len(evidence.step):
        input_s = evidence.input_s.or_zero
        user_code_s = evidence.user_code_s.values
        gc_s = evidence.gc_s.or_zero
        compile_s = evidence.compile_s.or_zero
        # The other ranks wait for a late one somewhere inside their work.
        shared_work_s = (evidence.step_s.values - evidence.beside_work_s.max(axis=1)).clip(min=0)
        work_s = np.broadcast_to(shared_work_s[:, None], input_s.shape)
    else:
        # Without any step time, a step of one second still gives the right ratios.
        input_s = user_code_s = gc_s = compile_s = np.zeros((1, 1))
        work_s = np.full((1, 1), np.nan_to_num(evidence.measured.timed.mean_s, nan=1.0))
    ranks = max(1, len(evidence.launch.ranks))
    stack = Stack.of_run(evidence.measured)
    gradients = Gradients.of_run(evidence.measured, stack.device)
    return Terms(
        evidence=evidence,
        lean=Lean.LIKELY,
        ranks=ranks,
        hosts=len(evidence.launch.hosts),
        input_s=input_s,
        user_code_s=user_code_s,
        gc_s=gc_s,
        compile_s=compile_s,
        work_s=work_s,
        stack=stack,
        gradients=gradients,
        sending=Sending.of(evidence.launch),
        exchange=Exchange(ranks, len(evidence.launch.hosts), Backend.of(stack)),
        timed_payload=_timed_payload(evidence, gradients),
        overlap=Overlap(),
        saving_s=float(np.nan_to_num(evidence.saving_s.mean)),
        between_steps_s=float(np.nan_to_num(evidence.between_steps_s.mean)),
    )


def _with_a_full_link(terms: Terms, busy_share: float, link_bytes_per_s: float) -> Terms:
    """Whole steps with the wire's time taken out. How much computing the wire hides is not known, and is a range."""
    work_s = float(terms.work_s.mean())
    wire_s = min(busy_share * float(terms.busy_s.max(axis=1).mean()), (1 - _LEAST_COMPUTE_SHARE) * work_s)
    rest_s = work_s - wire_s
    most_hidden_s = min(wire_s, _BACKWARD_PER_FORWARD * rest_s)
    hidden_s = terms.lean.choose(best=0.0, likely=most_hidden_s / 2, worst=most_hidden_s)
    exchange = _on_the_wire(terms, wire_s, link_bytes_per_s)
    return dataclasses.replace(
        terms,
        work_s=terms.work_s * (rest_s + hidden_s) / max(work_s, 1e-9),
        exchange=exchange,
        overlap=Overlap(early_share=1.0, window_s=hidden_s),
    )


def _on_the_wire(terms: Terms, wire_s: float, link_bytes_per_s: float) -> Exchange:
    """An exchange that takes as long as its wire. NCCL's own work hides behind that, until a faster link bares it."""
    exchange = terms.exchange
    software_s = 0.0
    if not exchange.backend.serial_share:
        gradient_bytes = terms.evidence.measured.network.gradient_bytes or 0.0
        assumed_s = dataclasses.replace(exchange, gradient_bytes=gradient_bytes).assumed_software_s
        software_s = min(assumed_s, wire_s / 2)
    payload_bytes_per_s = exchange.payload_share * link_bytes_per_s
    return dataclasses.replace(
        exchange,
        software_s=software_s,
        sent_bytes=wire_s * payload_bytes_per_s,
        payload_bytes_per_s=payload_bytes_per_s,
    )


def _against_one_host(terms: Terms, load: LinkLoad) -> Terms:
    """Whole steps whose exchange is what they take longer than on one host."""
    work_s = float(terms.work_s.mean())
    added_s = min(load.network.added_by_hosts_s or 0.0, work_s)
    terms = _with_waiting(terms, added_s / max(work_s, 1e-9))
    if load.bytes_per_s is None or not (load.is_measured_full or load.is_estimated_full):
        return terms
    least_wire_s = (load.full_share or 1.0) * work_s
    # A link seldom carries all of its rate, so the rest is probably the wire's too.
    rest_s = max(0.0, added_s - least_wire_s) * terms.lean.choose(best=0.0, likely=0.0, worst=1.0)
    hidden_s = max(0.0, least_wire_s - added_s)
    exchange = dataclasses.replace(_on_the_wire(terms, added_s - rest_s + hidden_s, load.bytes_per_s), latency_s=rest_s)
    return dataclasses.replace(terms, exchange=exchange, overlap=Overlap(early_share=1.0, window_s=hidden_s))


def _with_waiting(terms: Terms, waiting_share: float) -> Terms:
    """Whole steps with a share of their work taken to be the exchange."""
    exchange = dataclasses.replace(terms.exchange, software_s=waiting_share * float(terms.work_s.mean()))
    return dataclasses.replace(terms, work_s=terms.work_s * (1 - waiting_share), exchange=exchange)
