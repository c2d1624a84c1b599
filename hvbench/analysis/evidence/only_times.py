"""Runs that hold times and nothing else, such as a table that a user wrote."""

from hvbench.analysis.evidence.records import StepRecords


def has_only_times(records: StepRecords) -> bool:
    """Whether the run names no device, and holds no reading of one."""
    readings = (records.cpu_s, records.compute_cpu_s, records.kernel_s, records.gpu_busy_s)
    names_no_device = bool(records.launch.ranks) and records.launch.ranks[0].device is None
    return names_no_device and not any(reading.is_known for reading in readings)
