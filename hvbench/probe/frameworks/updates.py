"""Which call of an optimizer ends a step."""

from __future__ import annotations

from typing import Any

from ..process import probe
from ..segments import Kind
from ..wrapping import Hook


class StepCounter:
    """A step ends with the update of the leading optimizer, so that a GAN's two updates are one step."""

    def __init__(self) -> None:
        self._leader: int | None = None
        self._updated_since_leader: set[int] = set()
        self._calls = 0
        self.steps_per_call = 1

    def note_update(self, optimizer_id: int, calls_per_step: int = 1) -> None:
        """`calls_per_step` is above 1 for an optimizer that adds gradients up itself."""
        # An optimizer that updates twice while the leader does not has taken over, as in a second stage of training.
        if self._leader is None or optimizer_id in self._updated_since_leader:
            self._leader = optimizer_id
        if optimizer_id != self._leader:
            self._updated_since_leader.add(optimizer_id)
            return
        self._updated_since_leader.clear()
        self._calls += self.steps_per_call
        steps, self._calls = divmod(self._calls, calls_per_step)
        if steps:
            probe.become_rank()
            probe.timeline.end_step(steps)

    def note_pass(self) -> None:
        """A loop that changes the weights itself has no optimizer, and each of its passes is a step."""
        if not probe.books.namer.has_optimizer:
            probe.timeline.end_step()


steps = StepCounter()


def note_optimizer(args: tuple[Any, ...]) -> None:
    probe.books.namer.has_optimizer = True


class Update(Hook):
    """Around an optimizer's update. One optimizer may call another, and then only the outer one counts."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if Kind.UPDATE in probe.timeline.calls:
            return None
        probe.timeline.enter(Kind.UPDATE)
        return args[0]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        probe.timeline.leave(has_failed)
        if not has_failed:
            steps.note_update(id(state), self.calls_per_step(state))

    def calls_per_step(self, optimizer: Any) -> int:
        return 1
