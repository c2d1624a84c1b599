"""What a mean step sends, and computes for the sake of that, in each way of sending and at any size of the job."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hvbench.analysis.evidence.link_state import COLLECTIVES_IN_A_ROW
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import examples_of_a_rank
from hvbench.analysis.model.sending import USUAL_POWER_SGD_RANK, Sending
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES
from hvbench.rundir.matrices import Matrix

# What PowerSGD of the usual rank leaves of a model whose matrices are not known: as if all had 640 rows and columns.
ASSUMED_POWER_SGD_SHARE = 0.05
# Three thin products, each of two operations for a value and a rank.
_POWER_SGD_FLOPS = 6
# How often each way reads or writes a weight's worth of memory, beyond what whole gradients need.
_POWER_SGD_PASSES = 8
_OUTER_UPDATE_PASSES = 8
# On CPUs the ranks share out this much of Muon's update, unless the exchange is inexact, and gather the results.
_MUON_SHARED_SHARE = 0.8
# A rank's usual speeds. On CPUs they are those of one thread.
_FLOPS_PER_S = {"cpu": 50e9, "gpu": 5e12}
_MEMORY_BYTES_PER_S = {"cpu": 8e9, "gpu": 500e9}


@dataclass(frozen=True, kw_only=True)
class Payload:
    """Bytes are given as the size of an allreduce with the same traffic."""

    summed_bytes: float
    """What the ranks add up, before float16 halves it."""
    gathered_bytes: float = 0.0
    """The factors, which keep their type."""
    rule_bytes: float = 0.0
    """What the update rule exchanges, to share out its work."""
    is_fp16: bool = False
    collectives: float = 1.0
    """How many of them a mean step waits for, one after the other."""
    may_overlap: bool = True
    """Whether any of it can leave during the backward pass."""
    arithmetic_s: float = 0.0
    """The part of a rank's work that depends on the way of sending, or on the number of ranks."""
    size_is_assumed: bool = False

    @property
    def handled_bytes(self) -> float:
        return self.summed_bytes + self.gathered_bytes + self.rule_bytes

    @property
    def fp16_share(self) -> float:
        """The share of `handled_bytes` that is converted."""
        return self.is_fp16 * self.summed_bytes / self.handled_bytes

    @property
    def wire_bytes(self) -> float:
        return self.handled_bytes * (1 - self.fp16_share / 2)


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """What is known of a job's gradients, however they travel."""

    size_bytes: float | None = None
    """Those of a step, whole and uncompressed."""
    weight_bytes: float | None = None
    """Less than `size_bytes` if a step exchanges the same gradients several times."""
    matrices: tuple[Matrix, ...] = ()
    rule_bytes: float = 0.0
    shared_update_s: float = 0.0
    """What one rank takes for the part of the update that several share out."""
    examples_per_pass: float = 0.0
    """Those of one rank."""
    device: str = "cpu"
    threads: int = 1

    @classmethod
    def of_run(cls, measured: MeasuredRun, device: str) -> Self:
        launch = measured.timed.launch
        network = measured.network
        sending = Sending.of(launch)
        weight_bytes = FLOAT32_BYTES * (launch.parameters or 0)
        size_bytes: float = weight_bytes
        recorded_bytes = 0.0 if network.gradient_bytes_assumed else network.gradient_bytes or 0.0
        rule = launch.config.get("optimizer.name")
        follows_the_matrices = (
            bool(launch.matrices and weight_bytes and not launch.touched_rows) and rule != "submission"
        )
        if follows_the_matrices:
            size_bytes = weight_bytes * (2 if rule == "sam" else 1)
        elif recorded_bytes and not (sending.is_inexact and weight_bytes):
            size_bytes = recorded_bytes * (2 if sending.fp16 else 1)
        if not weight_bytes or (size_bytes < weight_bytes and not sending.fp16):
            weight_bytes = round(size_bytes)
        passes = launch.stored_count("batch.accumulation") or 1
        gradients = cls(
            size_bytes=size_bytes or None,
            weight_bytes=weight_bytes or None,
            matrices=tuple(launch.matrices),
            examples_per_pass=launch.stored_count("batch.size") or (examples_of_a_rank(measured.timed) or 0) / passes,
            device=device,
            threads=(launch.ranks[0].threads or 1) if launch.ranks and device == "cpu" else 1,
        )
        return gradients._with_the_rule(measured, recorded_bytes, passes) if follows_the_matrices else gradients

    def _with_the_rule(self, measured: MeasuredRun, recorded_bytes: float, passes: int) -> Self:
        """The gradients with what the update rule exchanges and shares out: as measured, or else as Muon does."""
        launch = measured.timed.launch
        sending = Sending.of(launch)
        sharing_ranks = 1 if sending.is_inexact else max(1, len(launch.ranks))
        rule_bytes = 0.0
        shared_update_s = 0.0
        if launch.config.get("optimizer.name") == "muon" and self.device == "cpu":
            rule_bytes = FLOAT32_BYTES * sum(matrix.values for matrix in self.matrices) / 2
            shared_update_s = (
                _MUON_SHARED_SHARE * sharing_ranks * (known(measured.timed.by_rank["update_s"].mean()) or 0)
            )
        if sharing_ranks > 1:
            rule_bytes = max(0.0, recorded_bytes - self.recorded_payload(sending, sharing_ranks, passes).wire_bytes)
        return dataclasses.replace(self, rule_bytes=rule_bytes, shared_update_s=shared_update_s)

    def payload(self, sending: Sending, ranks: int, passes: float) -> Payload:
        """That of a job whose ranks each have `passes` times the examples of a measured pass."""
        if sending.is_inexact:
            rank = sending.power_sgd_rank
            payload = self._of_power_sgd(rank) if rank else self._of_local_steps(sending)
            arithmetic_s = payload.arithmetic_s + self.shared_update_s
            # One rank sends nothing. It stands for the whole gradients, from which any other payload is scaled.
            return dataclasses.replace(
                payload if ranks > 1 else Payload(summed_bytes=self._whole_bytes), arithmetic_s=arithmetic_s
            )
        value_bytes = FLOAT32_BYTES // 2 if sending.fp16 else FLOAT32_BYTES
        examples = ranks * passes * self.examples_per_pass
        paying = [matrix for matrix in self.matrices if matrix.pays_as_factors(examples, ranks, value_bytes)]
        return self._exact(sending, paying if sending.factors else (), ranks, passes)

    def recorded_payload(self, sending: Sending, ranks: int, passes: float) -> Payload:
        """That of the run itself, which says which matrices travelled as factors."""
        if sending.is_inexact:
            return self.payload(sending, ranks, passes)
        return self._exact(sending, [matrix for matrix in self.matrices if matrix.as_factors], ranks, passes)

    def own_products_s(self, passes: float) -> float:
        """The time to multiply out a rank's own factors, which the run did in its update."""
        values = sum(matrix.values for matrix in self.matrices if matrix.as_factors)
        return self._seconds(flops=2 * values * passes * self.examples_per_pass)

    @property
    def _whole_bytes(self) -> float:
        # Where the size is not known, only the ratios between payloads are used.
        return self.size_bytes or 1.0

    @property
    def _weight_bytes(self) -> float:
        return self.weight_bytes or self._whole_bytes

    def _exact(self, sending: Sending, as_factors: Sequence[Matrix], ranks: int, passes: float) -> Payload:
        whole = Payload(
            summed_bytes=self._whole_bytes,
            rule_bytes=(ranks > 1) * self.rule_bytes,
            is_fp16=sending.fp16,
            arithmetic_s=self.shared_update_s / ranks,
        )
        if not as_factors:
            return whole
        examples = ranks * passes * self.examples_per_pass
        exchanges = self._whole_bytes / self._weight_bytes
        flops = sum(matrix.repeated_flops(examples, ranks) for matrix in as_factors)
        return dataclasses.replace(
            whole,
            summed_bytes=exchanges * _rest_bytes(self._weight_bytes, as_factors),
            gathered_bytes=exchanges * examples * sum(matrix.factor_bytes or 0 for matrix in as_factors) / 2,
            collectives=COLLECTIVES_IN_A_ROW,
            may_overlap=False,
            arithmetic_s=whole.arithmetic_s + exchanges * self._seconds(flops),
        )

    def _of_power_sgd(self, rank: int) -> Payload:
        if self.matrices:
            shrinking = [matrix for matrix in self.matrices if matrix.power_sgd_values(rank)]
            sent_values = sum(matrix.power_sgd_values(rank) or 0 for matrix in shrinking)
            summed_bytes = _rest_bytes(self._weight_bytes, shrinking) + FLOAT32_BYTES * sent_values
            values: float = sum(matrix.values for matrix in shrinking)
        else:
            summed_bytes = self._weight_bytes * min(1.0, ASSUMED_POWER_SGD_SHARE * rank / USUAL_POWER_SGD_RANK)
            values = self._weight_bytes / FLOAT32_BYTES
        return Payload(
            summed_bytes=summed_bytes,
            collectives=COLLECTIVES_IN_A_ROW,
            may_overlap=False,
            arithmetic_s=self._seconds(_POWER_SGD_FLOPS * rank * values, _POWER_SGD_PASSES * FLOAT32_BYTES * values),
            size_is_assumed=not self.matrices,
        )

    def _of_local_steps(self, sending: Sending) -> Payload:
        every_steps = sending.every_steps
        # For float16, the ranks first agree on a scale.
        collectives_of_a_round = 2 if sending.fp16 else 1
        return Payload(
            summed_bytes=self._weight_bytes / every_steps,
            is_fp16=sending.fp16,
            collectives=1 + collectives_of_a_round / every_steps,  # They still meet in every step, to decide alike.
            may_overlap=False,
            arithmetic_s=self._seconds(memory_bytes=_OUTER_UPDATE_PASSES * self._weight_bytes / every_steps),
        )

    def _seconds(self, flops: float = 0.0, memory_bytes: float = 0.0) -> float:
        return (flops / _FLOPS_PER_S[self.device] + memory_bytes / _MEMORY_BYTES_PER_S[self.device]) / self.threads


def _rest_bytes(size_bytes: float, matrices: Sequence[Matrix]) -> float:
    """What is left beside some matrices. There is always something, if only the ranks' signals."""
    return max(FLOAT32_BYTES, size_bytes - FLOAT32_BYTES * sum(matrix.values for matrix in matrices))
