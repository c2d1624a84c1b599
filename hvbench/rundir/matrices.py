"""A model's matrices as a launch records them, and what each way of exchanging their gradients would send.

Training chooses by these formulas and the step model prices by them, so the two agree at any number of ranks.
"""

from pydantic import BaseModel, Field

# A core does about this much arithmetic in the time that it takes to send a byte over a fast link. The choice never
# rests on a measurement, because it decides the order of sums, and a resumed run must end on the same bits.
FLOPS_WORTH_A_BYTE = 100
# Less than this is lost in the time of one more collective.
LEAST_SAVED_BYTES = 1_000_000
_LEAST_POWER_SGD_GAIN = 2


class Matrix(BaseModel, frozen=True):
    """A weight with two axes or more. All axes but the last count as its rows."""

    name: str
    rows: int = Field(gt=0, lt=2**40)
    columns: int = Field(gt=0, lt=2**40)
    factor_bytes: int | None = Field(default=None, gt=0, lt=2**48)
    """What one example adds to the two factors of its gradient. None if it cannot travel as dense factors."""
    as_factors: bool = False
    """Whether it did travel so."""

    @property
    def values(self) -> int:
        return self.rows * self.columns

    def repeated_flops(self, global_examples: float, ranks: int) -> float:
        """The arithmetic that factors add on each rank, which also multiplies out the examples of the others."""
        return 2 * self.values * global_examples * (ranks - 1) / ranks

    def pays_as_factors(self, global_examples: float, ranks: int, value_bytes: int) -> bool:
        """Whether the bytes that factors save are worth their arithmetic. A whole value takes `value_bytes`."""
        if self.factor_bytes is None:
            return False
        # A ring sends a matrix about twice, and the factors of each example once.
        saved_bytes = (2 * self.values * value_bytes - global_examples * self.factor_bytes) * (ranks - 1) / ranks
        if saved_bytes < LEAST_SAVED_BYTES:
            return False
        return self.repeated_flops(global_examples, ranks) < FLOPS_WORTH_A_BYTE * saved_bytes

    def power_sgd_values(self, rank: int) -> int | None:
        """The values that PowerSGD sends in the matrix's place. None if that gains too little, and it goes whole."""
        sent_values = rank * (self.rows + self.columns)
        if _LEAST_POWER_SGD_GAIN * sent_values > self.values:
            return None
        return sent_values
