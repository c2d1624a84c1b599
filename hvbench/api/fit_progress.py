"""Whether a `fit` is over on all ranks. Each tells rank 0 its progress over the launch's link, and rank 0 decides."""

from typing import Literal, NamedTuple

from hvbench.monitors.link.channel import Channel

State = Literal["training", "finished", "failed"]

# Keras also begins a batch only to find that the data has ended, so a rank may be ahead for a moment.
_ROUNDS_AHEAD = 10
_SILENT_S = 300.0


class FitProgress(NamedTuple):
    state: State
    batches: int


class Verdict(NamedTuple):
    is_over: bool
    problem: str | None = None


class FitFollower:
    """One rank's part in the rounds. A rank that has no connection to rank 0 decides for itself."""

    def __init__(self, rank: int, ranks: int, channels: dict[int, Channel]) -> None:
        """`channels` are this rank's connections, by the rank at the other end."""
        self._rank = rank
        self._ranks = ranks
        self._channels = channels
        self._rounds_ahead = 0

    def take_round(self, progress: FitProgress) -> Verdict:
        """Waits until the other ranks take this round too. A rank that has died or fallen silent has failed."""
        if 0 in self._channels:
            try:
                return Verdict(**self._channels[0].ask(progress._asdict(), _SILENT_S))
            except OSError:
                return self._judge({0: FitProgress("failed", 0)})
        by_rank = {self._rank: progress}
        for rank, channel in sorted(self._channels.items()):
            try:
                by_rank[rank] = FitProgress(**channel.receive(_SILENT_S))
            except OSError:
                by_rank[rank] = FitProgress("failed", 0)
        verdict = self._judge(by_rank)
        for channel in self._channels.values():
            channel.offer(verdict._asdict())
        return verdict

    def _judge(self, by_rank: dict[int, FitProgress]) -> Verdict:
        failed = [rank for rank, progress in by_rank.items() if progress.state == "failed"]
        if failed:
            where = f" on rank {failed[0]}" if self._ranks > 1 else ""
            return Verdict(is_over=True, problem=f"fit did not finish{where}.")
        finished = [rank for rank, progress in by_rank.items() if progress.state == "finished"]
        if len(finished) == len(by_rank):
            return Verdict(is_over=True)
        if not finished:
            return Verdict(is_over=False)

        batches = by_rank[finished[0]].batches
        if any(progress.batches > batches for progress in by_rank.values()):
            self._rounds_ahead += 1
        else:
            self._rounds_ahead = 0
        if self._rounds_ahead < _ROUNDS_AHEAD:
            return Verdict(is_over=False)
        problem = f"fit ended on rank {finished[0]} after {batches:,} batches, and others went on."
        return Verdict(is_over=True, problem=problem)
