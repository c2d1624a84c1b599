"""Changes to the form in which gradients travel, and to how often they do."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.sending import Sending
from hvbench.analysis.model.terms import Terms


class SendingChange(Change):
    needs_dense_gradients = True

    @abstractmethod
    def after(self, sending: Sending) -> Sending:
        """The way of sending once the change is made."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, sending=self.after(terms.sending))


@dataclass(frozen=True)
class SetSending(SendingChange):
    sending: Sending

    def after(self, sending: Sending) -> Sending:
        return self.sending


@dataclass(frozen=True)
class Compress(SendingChange):
    """The gradients travel as float16."""

    def after(self, sending: Sending) -> Sending:
        return sending.with_fp16()


@dataclass(frozen=True)
class UseFactors(SendingChange):
    """Each matrix travels as its factors where that pays."""

    def after(self, sending: Sending) -> Sending:
        return dataclasses.replace(sending, factors=True)


@dataclass(frozen=True)
class PowerSgd(SendingChange):
    """Each matrix travels as an approximation of this rank."""

    is_inexact = True
    rank: int

    def after(self, sending: Sending) -> Sending:
        return sending.with_power_sgd(self.rank)


@dataclass(frozen=True)
class LocalSteps(SendingChange):
    """Each rank trains by itself, and the weights travel after this many steps."""

    is_inexact = True
    every_steps: int

    def after(self, sending: Sending) -> Sending:
        return sending.with_local_steps(self.every_steps)
