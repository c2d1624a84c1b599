"""Changes to what the ranks do before they exchange, and between their steps."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.evidence.slow_ranks import slower_than_the_rest
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.terms import MODELLED_DOUBT, Lean, Terms


@dataclass(frozen=True)
class LessWork(Change):
    """Every rank's work is shorter by the same time."""

    seconds: float
    exchange_share: float = 0.0
    """The share by which the exchange is shorter too, where the ranks' cores set its pace."""
    is_a_bound: bool = False
    """Whether `seconds` is only the most that could be gained, so that at worst nothing is."""

    def apply(self, terms: Terms) -> Terms:
        if self.is_a_bound and terms.lean is Lean.WORST:
            return terms
        terms = dataclasses.replace(terms, work_s=(terms.work_s - self.seconds).clip(min=0))
        return _with_faster_cores_in_the_exchange(terms, self.exchange_share)


@dataclass(frozen=True)
class FasterDevices(Change):
    """The devices compute `factor` times as fast."""

    factor: float

    def apply(self, terms: Terms) -> Terms:
        overlap = dataclasses.replace(terms.overlap, window_s=terms.overlap.window_s / self.factor)
        return dataclasses.replace(terms, work_s=terms.work_s / self.factor, overlap=overlap)


@dataclass(frozen=True)
class FullClocks(Change):
    """A throttled GPU runs at a healthy one's clock. At worst, the job was waiting for something else as well."""

    throttled_share: float
    lost_clock_share: float | None

    def can_be_priced(self, terms: Terms) -> bool:
        return self.lost_clock_share is not None

    def apply(self, terms: Terms) -> Terms:
        lost_share = self.throttled_share * (self.lost_clock_share or 0.0)
        gained_share = terms.lean.choose(best=lost_share, likely=lost_share, worst=0.0)
        return FasterDevices(1 / (1 - gained_share)).apply(terms)


@dataclass(frozen=True)
class MixedPrecision(Change):
    """GPUs that computed in float32 use their tensor cores. No run measured the gain, so its range is wide."""

    def apply(self, terms: Terms) -> Terms:
        return FasterDevices(terms.lean.choose(best=3.0, likely=1.5, worst=1.0)).apply(terms)


@dataclass(frozen=True)
class SlowRanksKeepUp(Change):
    """The ranks whose work is slow finish when the last of the others does."""

    def apply(self, terms: Terms) -> Terms:
        slow = terms.evidence.slow_ranks
        if slow is None:
            return terms
        others_s = terms.work_s[:, terms.evidence.typical_ranks].max(axis=1, keepdims=True)
        excess_s = (terms.work_s - others_s).clip(min=0)
        later_s = float(excess_s.max(axis=1).mean())
        # What chance alone makes them later by stays.
        mended_share = min(1.0, slow.delay_s / later_s) if later_s else 0.0
        terms = dataclasses.replace(terms, work_s=terms.work_s - mended_share * excess_s)
        return _with_faster_cores_in_the_exchange(terms, slow.held_share)


@dataclass(frozen=True)
class EvenWork(Change):
    """In each step, all ranks have the same work. At worst, half of their differences remain."""

    def apply(self, terms: Terms) -> Terms:
        mean_s = terms.work_s.mean(axis=1, keepdims=True)
        return dataclasses.replace(terms, work_s=mean_s + terms.lean.share_left * (terms.work_s - mean_s))


@dataclass(frozen=True)
class KeepUpOrShare(Change):
    """Slow ranks keep up. At worst they only had more work, which the others must then take over."""

    def apply(self, terms: Terms) -> Terms:
        return (EvenWork() if terms.lean is Lean.WORST else SlowRanksKeepUp()).apply(terms)


@dataclass(frozen=True)
class EvenWaits(Change):
    """No rank waits longer for its input, or spends longer beside its work, than the typical ones do."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(
            terms,
            input_s=_evened(terms.input_s),
            user_code_s=_evened(terms.user_code_s),
            gc_s=_evened(terms.gc_s),
            compile_s=_evened(terms.compile_s),
        )


@dataclass(frozen=True)
class InputInTime(Change):
    """Each batch is ready when its rank asks for it. At worst, half of the wait remains."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, input_s=terms.input_s * terms.lean.share_left)


@dataclass(frozen=True)
class NoCollections(Change):
    """Python no longer stops the training to collect garbage. At worst, half of that time remains."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, gc_s=terms.gc_s * terms.lean.share_left)


@dataclass(frozen=True)
class CompileOnce(Change):
    """Nothing is compiled after warm-up. One graph for all shapes may be slower, and at worst half the gain is lost."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, compile_s=terms.compile_s * terms.lean.share_left)


@dataclass(frozen=True)
class UserCodeAside(Change):
    """The user's code no longer holds up training. At worst, half of the gain is lost."""

    in_step_share: float = 1.0
    """The share of that code's time within the steps that does hold training up."""

    def apply(self, terms: Terms) -> Terms:
        gone = 1 - terms.lean.share_left
        hidden_s = terms.user_code_s * (1 - gone * self.in_step_share)
        return dataclasses.replace(terms, user_code_s=hidden_s, between_steps_s=terms.between_steps_s * (1 - gone))


@dataclass(frozen=True)
class NoSaving(Change):
    """Training never stands still for a checkpoint."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, saving_s=0.0)


@dataclass(frozen=True)
class SaveLessOften(Change):
    every_steps: int
    save_s: float
    """How long training stands still for one save."""

    def can_be_priced(self, terms: Terms) -> bool:
        return True

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, saving_s=self.save_s / self.every_steps)


@dataclass(frozen=True)
class Accumulate(Change):
    """A step has `factor` times as many passes before it exchanges."""

    needs_dense_gradients = True
    factor: float

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, passes=terms.passes * self.factor)


@dataclass(frozen=True)
class ScaleBatch(Change):
    """Each pass has `factor` times as many examples, and takes that much longer."""

    needs_dense_gradients = True
    factor: float

    def apply(self, terms: Terms) -> Terms:
        overlap = dataclasses.replace(terms.overlap, window_s=terms.overlap.window_s * self.factor)
        return dataclasses.replace(terms, passes=terms.passes * self.factor, overlap=overlap)


def _evened(seconds: np.ndarray) -> np.ndarray:
    """Times for each step and rank, with those of the slow ranks cut to the longest of the others'."""
    is_slow = slower_than_the_rest(seconds.mean(axis=0))
    return np.minimum(seconds, seconds[:, ~is_slow].max(axis=1, keepdims=True))


def _with_faster_cores_in_the_exchange(terms: Terms, share: float) -> Terms:
    """The terms with all of the exchange but the wire shorter by a share."""
    if not share:
        return terms
    left = 1 - share
    exchange = dataclasses.replace(
        terms.exchange, software_s=terms.exchange.software_s * left, latency_s=terms.exchange.latency_s * left
    )
    return dataclasses.replace(
        terms,
        exchange=exchange,
        overlap=dataclasses.replace(terms.overlap, cpu_s=terms.overlap.cpu_s * left),
        unmodelled_exchange_s=terms.unmodelled_exchange_s * left,
        software_doubt=max(terms.software_doubt, MODELLED_DOUBT),
    )
