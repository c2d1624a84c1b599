"""The NVML calls that both the sampler and the inventory of GPUs make."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml

Handle = Any
"""NVML's handle of a card, or of a MIG slice."""


def first_offered(*calls: Callable[[], Any]) -> Any:
    """The result of the first call that the driver has. NVML replaces calls, and a driver may lack old or new ones."""
    for call in calls[:-1]:
        try:
            return call()
        except (pynvml.NVMLError_FunctionNotFound, AttributeError):
            continue
    return calls[-1]()


def memory(handle: Handle) -> Any:
    # Version 2 leaves out what the driver reserves, as nvidia-smi does.
    return first_offered(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def has_mig(card: Handle) -> bool:
    try:
        current_mode, _ = pynvml.nvmlDeviceGetMigMode(card)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return False
    return current_mode == pynvml.NVML_DEVICE_MIG_ENABLE


def mig_slices(card: Handle) -> dict[str, Handle]:
    """The card's slices that this process may see, by their UUIDs."""
    if not has_mig(card):
        return {}
    slices = {}
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        # A place may be empty, or hold another tenant's slice.
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place)
            slices[pynvml.nvmlDeviceGetUUID(handle)] = handle
    return slices


def active_nvlinks(card: Handle) -> list[int]:
    """The numbers of the card's NVLinks that are up."""
    links = []
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with contextlib.suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
            if pynvml.nvmlDeviceGetNvLinkState(card, link) == pynvml.NVML_FEATURE_ENABLED:
                links.append(link)
    return links
