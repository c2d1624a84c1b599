"""The formats that can be imported. Each is a module of this package that has a `FORMAT`."""

import importlib

from hvbench.importers.format import Format

_MODULES = (
    "openseq2seq",
    "nccl",
    "nccl_tests",
    "keras",
    "imagenet",
    "synthetic",
    "smi_table",
    "smi_query",
    "smi_dmon",
    "dcgmi",
    "sar",
    "sadf",
    "tensorboard",
    "profiler",
    "flight_recorder",
    "step_table",
    "timeline",
    "nmon",
)

FORMATS: list[Format] = [importlib.import_module(f"{__name__}.{name}").FORMAT for name in _MODULES]
