"""Which of a host's block devices to add up."""

import re

# Old releases of sysstat name a device by its numbers: 7 is loop, 9 md, and 252 to 254 usually the device mapper.
_STACKED_DISK = re.compile(r"(?:dm-|md|loop|z?ram|bcache|drbd|dev(?:7|9|25[234])-)\d.*")
_PARTITION = re.compile(r"(.*\d)p\d+|([a-z]+)\d+")


def whole_disks(names: list[str]) -> list[str]:
    """The disks without partitions, RAID and device-mapper volumes, which would count the same bytes again."""
    whole = []
    for name in names:
        partition = _PARTITION.fullmatch(name)
        is_partition = partition is not None and (partition[1] or partition[2]) in names
        if not is_partition and not _STACKED_DISK.fullmatch(name):
            whole.append(name)
    return whole
