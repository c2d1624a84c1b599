"""The ways in which ranks can exchange, and which of them a run took or could take."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from hvbench.rundir.manifest import Launch

USUAL_POWER_SGD_RANK = 16
_RULES_WITHOUT_POWER_SGD = ("sam", "submission")
_RULES_WITHOUT_LOCAL_STEPS = ("schedule_free_adamw", "submission")
_SPARSE_NETWORKS = ("fully_connected", "dlrm")


@dataclass(frozen=True, kw_only=True)
class Sending:
    """How gradients travel. PowerSGD rules out float16 and local steps. Neither inexact way has factors."""

    fp16: bool = False
    power_sgd_rank: int | None = None
    every_steps: int = 1
    factors: bool = False
    """Whether a matrix travels as its factors where that pays."""

    @classmethod
    def of(cls, launch: Launch) -> Self:
        """One rank sends nothing, so there only the settings tell."""
        rank = launch.power_sgd_rank
        if rank is None and launch.config.get("exchange.compression") == "power_sgd":
            rank = launch.stored_count("exchange.power_sgd_rank")
        return cls(
            fp16=launch.is_compressed,
            power_sgd_rank=rank,
            every_steps=max(launch.exchanges_every_steps, launch.stored_count("exchange.every_steps") or 1),
            factors=launch.config.get("exchange.factors") is True
            or any(matrix.as_factors for matrix in launch.matrices),
        )

    @property
    def is_inexact(self) -> bool:
        """Whether the update is no longer that of one rank with the whole batch, even apart from rounding."""
        return self.power_sgd_rank is not None or self.every_steps > 1

    def with_fp16(self) -> "Sending":
        return dataclasses.replace(self, fp16=True, power_sgd_rank=None)

    def with_power_sgd(self, rank: int) -> "Sending":
        return Sending(power_sgd_rank=rank, factors=self.factors)

    def with_local_steps(self, every_steps: int) -> "Sending":
        if every_steps == 1:
            return dataclasses.replace(self, every_steps=1)
        return dataclasses.replace(self, every_steps=every_steps, power_sgd_rank=None)

    def uncompressed(self) -> "Sending":
        return dataclasses.replace(self, fp16=False, power_sgd_rank=None)


@dataclass(frozen=True)
class RuledOut:
    """The ways that a job's model, update rule or framework cannot take."""

    power_sgd: bool = False
    local_steps: bool = False
    local_steps_in_fp16: bool = False

    @classmethod
    def of(cls, launch: Launch) -> Self:
        is_ddp = launch.engine == "ddp" or (launch.program is not None and launch.program.parallelism == "ddp")
        if not launch.has_training_config:
            return cls(local_steps_in_fp16=is_ddp)
        rule = launch.config.get("optimizer.name")
        is_sparse = launch.config.get("model.name") in _SPARSE_NETWORKS
        return cls(
            power_sgd=is_sparse or rule in _RULES_WITHOUT_POWER_SGD,
            local_steps=is_sparse or rule in _RULES_WITHOUT_LOCAL_STEPS,
            local_steps_in_fp16=is_ddp,
        )

    def __contains__(self, sending: Sending) -> bool:
        if sending.every_steps > 1:
            return self.local_steps or (self.local_steps_in_fp16 and sending.fp16)
        return self.power_sgd and bool(sending.power_sgd_rank)


def can_be_set(launch: Launch, sending: Sending) -> bool:
    """Whether the program has a setting or a hook for an inexact way of sending."""
    if launch.program:
        # DDP takes one hook, and a job that has one counts as compressed.
        return launch.program.parallelism == "ddp" and not launch.is_compressed
    return launch.has_training_config and not launch.engine and sending not in RuledOut.of(launch)
