"""The output of any job that runs on NCCL: its ranks and their hosts, its GPUs, and a crash."""

import re

from hvbench.importers.capture import Capture
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.job_messages import JobMessages, ranks_summary
from hvbench.importers.source import NothingUsable, Source

_SIGN = re.compile(r" NCCL (?:INFO|WARN) ")


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    capture = Capture()
    messages = JobMessages(capture)
    for line in source.lines():
        messages.take(line.text)
    messages.finish()
    if not capture.ranks:
        raise NothingUsable(f"{source.path} has NCCL's messages, but none that gives a rank. Set NCCL_DEBUG=INFO.")
    capture.summary = ranks_summary(capture)
    return capture


FORMAT = Format(kind="nccl", description="NCCL's log", recognises=recognises, read=read)
