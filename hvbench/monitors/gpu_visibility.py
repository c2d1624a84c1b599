"""Which cards and MIG slices CUDA_VISIBLE_DEVICES leaves to a process. NVML itself ignores that variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_DEVICE_ORDER = "CUDA_DEVICE_ORDER"


@dataclass(frozen=True)
class ListedCard:
    """A card that NVML lets this process open."""

    index: int
    name: str | None
    uuid: str | None
    slices: Mapping[str, str] = field(default_factory=dict)
    """The UUID of each MIG slice, with its older name MIG-GPU-<the card's UUID>/<GPU instance>/<compute instance>."""


def gpu_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The part of an environment that decides which GPUs a process is shown."""
    return {name: environment[name] for name in (VISIBLE_DEVICES, _DEVICE_ORDER) if name in environment}


def visible_slices_by_card(
    cards: Sequence[ListedCard], environments: Sequence[Mapping[str, str]]
) -> dict[int, set[str]]:
    """The indices of the cards that any of these environments shows, each with the slices that were named on it."""
    visible: dict[int, set[str]] = {}
    for environment in environments:
        for index, slices in _shown_by(environment, cards):
            visible.setdefault(index, set()).update(slices)
    return visible


def _shown_by(environment: Mapping[str, str], cards: Sequence[ListedCard]) -> list[tuple[int, list[str]]]:
    if VISIBLE_DEVICES not in environment:
        return [(card.index, []) for card in cards]
    # CUDA numbers the fastest model first, and NVML by PCI address. Among cards of one model the two agree.
    models = {card.name for card in cards if card.name}
    numbers_agree = len(models) <= 1 or environment.get(_DEVICE_ORDER) == "PCI_BUS_ID"
    shown: list[tuple[int, list[str]]] = []
    for entry in map(str.strip, environment[VISIBLE_DEVICES].split(",")):
        named = _named_by(entry, cards, numbers_agree)
        if not named:  # CUDA stops at the first entry that names nothing, such as -1.
            break
        shown += named
    return shown


def _named_by(entry: str, cards: Sequence[ListedCard], numbers_agree: bool) -> list[tuple[int, list[str]]]:
    """The card that one entry names, with its slice. A number that cannot be matched could be any card's."""
    if entry.isascii() and entry.isdigit():
        # A device control group, as Slurm's, hides the other cards from CUDA, which counts those that are left.
        numbered = [card for number, card in enumerate(cards) if str(number) == (entry.lstrip("0") or "0")]
        candidates = cards if numbered and not numbers_agree else numbered
        return [(card.index, []) for card in candidates]
    if not entry.startswith(("GPU-", "MIG-")):
        return []
    matches: list[tuple[int, list[str]]] = []
    for card in cards:
        if (card.uuid or "").startswith(entry):
            matches.append((card.index, []))
        for uuid, older_name in card.slices.items():
            if uuid.startswith(entry) or older_name == entry:
                matches.append((card.index, [uuid]))
    # The start of a UUID is enough if no other starts alike.
    return matches if len(matches) == 1 else []
