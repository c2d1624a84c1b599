"""What `hvbench netbench` writes, and `hvbench predict --calibration` reads."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

_Seconds = Annotated[float, Field(gt=0)]


class AllreduceTime(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    bytes: PositiveInt
    repeats: int
    time_s: _Seconds
    """The median of the repeats."""
    low_s: float
    high_s: float
    cpu_s: Annotated[float, Field(ge=0)]
    algbw_bytes_per_s: float
    busbw_bytes_per_s: float


class NetbenchResult(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal["hvbench-netbench"]
    ranks: int = Field(ge=2)
    hosts: list[str] = Field(min_length=1)
    device: Literal["cpu", "gpu"]
    collectives: str | None
    cycle_time_s: Annotated[float, Field(ge=0)]
    latency_s: _Seconds
    sizes: list[AllreduceTime] = Field(min_length=1)

    @field_validator("sizes")
    @classmethod
    def _smallest_first(cls, sizes: list[AllreduceTime]) -> list[AllreduceTime]:
        return sorted(sizes, key=lambda size: size.bytes)
