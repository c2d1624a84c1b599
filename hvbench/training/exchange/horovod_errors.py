"""Telling Horovod's errors from TensorFlow's own, and lost contact from a collective that failed among live ranks."""

import contextlib
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from hvbench.errors import ContactLost, RunFailed

# What TensorFlow writes around an op's own words: headings, the stack that made the op, and the names of nodes.
_LINE_AROUND_THE_REASON = re.compile(r"Graph execution error|Detected at node|\d+ root error|\s+(?!\s|\(\d+\) )|$")
_WORDS_AROUND_THE_REASON = re.compile(r"^\s*\(\d+\) [A-Z_]+:|\{\{function_node \S+\}\}|\[Op:.*")
_HOROVOD_OP = re.compile(r"\[Op:Horovod|, in horovod_(grouped_)?(all|broadcast|reducescatter)")
# An error from a graph may name neither the op's type nor its stack.
_HOROVOD_REASON = re.compile(r"Mismatched .* One rank|MPI_\w+ failed|\[enforce fail at .*gloo/|Requested to allreduce")
_LOST_CONTACT = re.compile(r"Horovod has (been shut down|not been initialized)|^\[\S*gloo/|Connection closed by peer")
_NCCL = re.compile(r"^(nccl\w+ failed|NCCL async error): ")
_NCCL_LOST_A_PEER = re.compile(r"^NCCL async error: |remote process exited")

_NCCL_ADVICE = (
    "Run again with NCCL_DEBUG=WARN, and NCCL prints the cause. Common ones are a small /dev/shm, "
    "a low `ulimit -l`, and tasks that each see only their own GPU."
)
_MISMATCH_ADVICE = "All ranks must run the same code with the same settings; `hvbench doctor -H` compares the hosts."
_OTHER_ADVICE = "The launcher's output may say more, and `hvbench doctor -H` checks the hosts."


@dataclass(frozen=True)
class HorovodError:
    """The failure of a collective."""

    reason: str
    """The cause in the words of Horovod, or of the library under it."""

    @property
    def is_lost_contact(self) -> bool:
        """Whether another rank has ended. The error then says nothing about why."""
        return bool(_LOST_CONTACT.search(self.reason))

    @property
    def is_from_nccl(self) -> bool:
        return bool(_NCCL.search(self.reason))

    @property
    def may_be_a_lost_rank(self) -> bool:
        """Whether an elastic job should go on. NCCL reports a dead peer and a broken link in the same way."""
        return self.is_lost_contact or bool(_NCCL_LOST_A_PEER.search(self.reason))

    @property
    def quoted_with_advice(self) -> str:
        if self.is_from_nccl:
            return f'NCCL said "{self.reason}". {_NCCL_ADVICE}'
        advice = _MISMATCH_ADVICE if self.reason.startswith("Mismatched") else _OTHER_ADVICE
        return f'Horovod said "{self.reason}". {advice}'

    def as_failure(self, who: str) -> RunFailed:
        """The error for the user. `who` begins its message, as in "Rank 3"."""
        if self.is_lost_contact:
            return ContactLost(f"{who} lost contact with the others: one of them failed or was killed.")
        message = f"{who} could not exchange tensors with the others: {self.quoted_with_advice}"
        return ContactLost(message) if self.may_be_a_lost_rank else RunFailed(message)


def horovod_error(error: BaseException) -> HorovodError | None:
    """The failure of one of Horovod's collectives that is behind `error`, or None if it has another cause."""
    if not isinstance(error, tf.errors.OpError):
        return None
    found = HorovodError(_reason_in(error.message))
    has_horovods_words = found.is_lost_contact or found.is_from_nccl or _HOROVOD_REASON.search(found.reason)
    return found if has_horovods_words or _HOROVOD_OP.search(error.message) else None


def _reason_in(message: str) -> str:
    for line in message.splitlines():
        if not _LINE_AROUND_THE_REASON.match(line):
            return _WORDS_AROUND_THE_REASON.sub("", line).strip().rstrip(".")
    return message.strip()


@contextlib.contextmanager
def horovod_errors_explained() -> Iterator[None]:
    """Turns a failed collective into one message. Inside a recording, the recorder does that."""
    try:
        yield
    except tf.errors.OpError as error:
        found = horovod_error(error)
        if found is None:
            raise
        # Horovod may be down by now, and then no longer tells the rank.
        raise found.as_failure(f"A rank on {socket.gethostname()}") from None
