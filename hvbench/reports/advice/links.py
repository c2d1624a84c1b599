"""What to do about a slow host's link, and about an idle fabric."""

from hvbench import units
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.link_changes import LinkLikeTheOthers, UseFabric


def like_the_others(change: LinkLikeTheOthers) -> str:
    rate = units.bit_rate(change.bits_per_s / 8)
    return (
        f"Give {units.listed(change.hosts)} a link like the others', of about {rate}: check the speed that `ethtool` "
        "or `ibstat` shows there, the cable, the switch's port, and caps in `tc qdisc`."
    )


def use_fabric(change: UseFabric, measured: MeasuredRun) -> str:
    launch = measured.timed.launch
    aim = f"Let NCCL use the RDMA ports that every host has, at {units.bit_rate(change.bits_per_s / 8)}"
    if any(host.environment.get("NCCL_IB_DISABLE", "0") != "0" for host in launch.hosts):
        return f"{aim}: unset `NCCL_IB_DISABLE`."
    needs = "It needs libibverbs and /dev/infiniband, also inside a container, and `NCCL_IB_DISABLE` must not be set."
    if launch.rdma_fault:
        return f'{aim}. Its log says "{launch.rdma_fault}". {needs}'
    return f"{aim}. `NCCL_DEBUG=INFO` makes it say why it does not. {needs}"
