"""The output of any job that runs on NCCL: its ranks and their hosts, its transport, its GPUs, and a crash."""

from hvbench.importers.capture import Capture
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.job_messages import JobMessages, ranks_summary
from hvbench.importers.parsing.nccl_log import MARK
from hvbench.importers.source import NothingUsable, Source


def recognises(source: Source) -> bool:
    has_a_level = "INFO " in source.opening or "WARN " in source.opening
    return has_a_level and bool(MARK.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    capture = Capture()
    messages = JobMessages(capture)
    for line in source.lines():
        messages.take(line.text)
    messages.finish()
    if not capture.ranks and not capture.transport:
        warning = messages.nccl.first_warning
        raise NothingUsable(
            f"{source.path} has NCCL's messages, but none that gives a rank or a network. "
            + (f"Its first warning is '{warning}'. " if warning else "")
            + "Set NCCL_DEBUG=INFO, and give the log from its start."
        )
    capture.summary = _summary(capture)
    return capture


def _summary(capture: Capture) -> str:
    parts = [ranks_summary(capture) if capture.ranks else "no ranks"]
    if capture.host_of_rank:
        parts.append(f"{len(capture.host_of_rank)} of them on {', '.join(sorted(set(capture.host_of_rank.values())))}")
    if capture.transport:
        transport = f"over {capture.transport.upper()}"
        if capture.interfaces:
            transport += f" on {', '.join(capture.interfaces)}"
        if capture.rdma_fault:
            transport += f", and not RDMA: {capture.rdma_fault}"
        parts.append(transport)
    return ", ".join(parts)


FORMAT = Format(kind="nccl", description="NCCL's log", recognises=recognises, read=read)
