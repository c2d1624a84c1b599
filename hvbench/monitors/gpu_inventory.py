"""Which of this host's GPUs are a job's, and what does not change about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pynvml

from hvbench.monitors.gpu_nvml import Handle, active_nvlinks, has_mig, memory, mig_slices
from hvbench.monitors.gpu_visibility import ListedCard, visible_slices_by_card
from hvbench.monitors.sampler import Guard


@dataclass(frozen=True)
class GpuDescription:
    """The fields of the manifest's `GpuFacts`. A fact that the driver does not give is None."""

    index: int
    ranks: list[int]
    name: str | None
    uuid: str | None
    memory_total_bytes: int | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    max_sm_clock_mhz: float | None
    has_nvlink: bool | None
    has_mig: bool | None
    mig_slices: list[str]


def describe_gpus(
    pci_bus_id_by_rank: Mapping[int, str | None], environments: Sequence[Mapping[str, str]] = ({},)
) -> list[GpuDescription]:
    """The ranks' GPUs, matched by PCI address because CUDA and NVML number them differently.

    Given no ranks, every GPU that the `environments` of the job's processes show: a run on CPUs beside idle GPUs is
    worth knowing about. The environments also tell which MIG slices are the job's.
    """
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    cards = _cards(guard)
    listed = {index: _listed(index, card, guard) for index, card in cards.items()}
    visible = visible_slices_by_card(list(listed.values()), environments)
    ranks_by_index: dict[int, list[int]] = {} if pci_bus_id_by_rank else {index: [] for index in visible}
    for rank, bus_id in pci_bus_id_by_rank.items():
        index = guard(bus_id, _index_at, bus_id) if bus_id else None
        if index is not None and index in cards:
            ranks_by_index.setdefault(index, []).append(rank)

    # A job on one GPU is asked what more of this host's GPUs would give.
    to_join = [cards[index] for index in (ranks_by_index if len(ranks_by_index) > 1 else cards)]
    has_nvlink = guard("NVLink", _are_joined_by_nvlink, to_join) if ranks_by_index else None
    return [
        _describe(cards[index], listed[index], visible.get(index, set()), ranks, has_nvlink, guard)
        for index, ranks in sorted(ranks_by_index.items())
    ]


def driver_version() -> str | None:
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    return guard("driver", pynvml.nvmlSystemGetDriverVersion)


def _cards(guard: Guard) -> dict[int, Handle]:
    """The cards by NVML's index. NVML may count cards that this process has no right to open."""
    cards = {}
    for index in range(guard("GPU count", pynvml.nvmlDeviceGetCount) or 0):
        card = guard(f"GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
        if card is not None:
            cards[index] = card
    return cards


def _listed(index: int, card: Handle, guard: Guard) -> ListedCard:
    return ListedCard(
        index=index,
        name=guard("name", pynvml.nvmlDeviceGetName, card),
        uuid=guard("UUID", pynvml.nvmlDeviceGetUUID, card),
        slices=guard("MIG slices", _older_names_of_slices, card) or {},
    )


def _older_names_of_slices(card: Handle) -> dict[str, str]:
    names = {}
    for uuid, handle in mig_slices(card).items():
        gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(handle)
        compute_instance = pynvml.nvmlDeviceGetComputeInstanceId(handle)
        names[uuid] = f"MIG-{pynvml.nvmlDeviceGetUUID(card)}/{gpu_instance}/{compute_instance}"
    return names


def _index_at(pci_bus_id: str) -> int:
    return pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))


def _are_joined_by_nvlink(cards: list[Handle]) -> bool:
    """Whether NVLink leads from each card to all others, directly or not. Bridges join only pairs of PCIe cards."""
    first, *unreached = cards
    if not active_nvlinks(first):
        return False
    to_visit = [first]
    while to_visit and unreached:
        card = to_visit.pop()
        beyond = []
        for other in unreached:
            status = pynvml.nvmlDeviceGetP2PStatus(card, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            if status == pynvml.NVML_P2P_STATUS_OK:
                to_visit.append(other)
            else:
                beyond.append(other)
        unreached = beyond
    return not unreached


def _describe(
    card: Handle, listed: ListedCard, named_slices: set[str], ranks: list[int], has_nvlink: bool | None, guard: Guard
) -> GpuDescription:
    # A container or a device control group shows a job only its own slice, and then none need be named.
    is_the_only_slice = len(listed.slices) == 1
    all_slices = guard("MIG slices", mig_slices, card) or {}
    slices = {uuid: handle for uuid, handle in all_slices.items() if is_the_only_slice or uuid in named_slices}
    holders = list(slices.values()) or [card]
    return GpuDescription(
        index=listed.index,
        ranks=ranks,
        name=guard("name", pynvml.nvmlDeviceGetName, holders[0]),
        uuid=listed.uuid,
        memory_total_bytes=guard("total memory", lambda: sum(memory(holder).total for holder in holders)),
        power_limit_w=guard("power limit", lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000),
        default_power_limit_w=guard(
            "default power limit", lambda: pynvml.nvmlDeviceGetPowerManagementDefaultLimit(card) / 1000
        ),
        max_sm_clock_mhz=guard("highest SM clock", pynvml.nvmlDeviceGetMaxClockInfo, card, pynvml.NVML_CLOCK_SM),
        has_nvlink=has_nvlink,
        has_mig=guard("MIG mode", has_mig, card),
        mig_slices=list(slices),
    )
