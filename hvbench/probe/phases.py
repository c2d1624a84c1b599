"""Which phase each segment of a step belongs to. That shows only when the step has ended.

A forward pass is training if a backward pass follows it, and otherwise evaluation. The time between two hooks is
shared out by the samples that were taken in it, and by where in the step it lies.
"""

from __future__ import annotations

import enum
from collections import deque
from typing import Iterator, NamedTuple

from .samples import Clues, Sample
from .segments import Kind, Segment

_REMEMBERED_WAITS = 9
# A thread that only lacked the interpreter's lock goes on within a few of Python's turns of 5 ms.
_RESUMES_WITHIN_S = 0.02


class Phase(enum.Enum):
    """The value is the phase's name in the run directory."""

    INPUT = "input"
    COMPUTE = "compute"
    WAIT = "wait"
    UPDATE = "update"
    USER_CODE = "user_code"
    GC = "gc"
    COMPILE = "compile"
    SAVING = "saving"
    EVALUATION = "evaluation"


class Piece(NamedTuple):
    """A share of a segment, with the samples that fell into it."""

    phase: Phase
    segment: Segment
    share: float
    samples: list[Sample]


class _Place(enum.Enum):
    """Where in a step some time between the hooks lies."""

    BETWEEN_PASSES = enum.auto()
    IN_A_PASS = enum.auto()
    BEFORE_THE_UPDATE = enum.auto()
    BEFORE_AN_UNSEEN_PASS = enum.auto()
    """Before the backward pass of a model that is no module, so that no hook saw its forward pass."""


_PHASE_OF_KIND = {
    Kind.INPUT: Phase.INPUT,
    Kind.INFERENCE: Phase.COMPUTE,
    Kind.SCORING: Phase.COMPUTE,
    Kind.BACKWARD: Phase.COMPUTE,
    Kind.OVERLAP: Phase.COMPUTE,
    Kind.PASS: Phase.COMPUTE,
    Kind.WAIT: Phase.WAIT,
    Kind.UPDATE: Phase.UPDATE,
    Kind.EVALUATION: Phase.EVALUATION,
    Kind.SAVING: Phase.SAVING,
    Kind.COMPILING: Phase.COMPILE,
    Kind.COLLECTING: Phase.GC,
}
_PHASE_WITHOUT_SAMPLES = {
    _Place.BETWEEN_PASSES: Phase.USER_CODE,
    _Place.IN_A_PASS: Phase.COMPUTE,
    _Place.BEFORE_THE_UPDATE: Phase.UPDATE,
    _Place.BEFORE_AN_UNSEEN_PASS: Phase.COMPUTE,
}
# These interrupt what a step does, and say nothing about what comes next.
_INTERRUPTIONS = (Kind.GAP, Kind.WAIT, Kind.COLLECTING, Kind.COMPILING)
_ENDS_OF_A_PASS = (Kind.BACKWARD, Kind.OVERLAP, Kind.PASS)
_TRAINING = (*_ENDS_OF_A_PASS, Kind.UPDATE)


class PhaseNamer:
    """Names the phases of one stretch after another."""

    def __init__(self) -> None:
        self.loop_waits_for_gpu = False
        """Whether a tensor that the loop reads may be waiting for a GPU whose clock the probe does not have."""
        self.has_optimizer = False
        self._last_step_evaluated = False
        self._this_step_evaluates = False
        self._longest_waits_s: deque[float] = deque(maxlen=_REMEMBERED_WAITS)
        # Most gaps are too short for a sample. They go where the latest sample in such a gap went.
        self._latest_phases = dict(_PHASE_WITHOUT_SAMPLES)

    def pieces(self, segments: list[Segment], ends_step: bool) -> Iterator[Piece]:
        waits = [segment for segment in segments if segment.kind is Kind.WAIT]
        if waits and not any(segment.collections for segment in waits):
            self._longest_waits_s.append(max(segment.seconds for segment in waits))
        for piece in self._pieces_of_own_thread(segments, ends_step):
            segment = piece.segment
            held_s = self._held_by_collections_s(segment) if segment.collections else 0.0
            if held_s <= 0 or piece.phase in (Phase.EVALUATION, Phase.SAVING):
                yield piece
                continue
            held_share = held_s / segment.seconds
            yield piece._replace(share=piece.share * (1 - held_share))
            yield Piece(Phase.GC, segment, piece.share * held_share, list(segment.collections))

    def _held_by_collections_s(self, segment: Segment) -> float:
        """For how long other threads' collections held the segment up."""
        if segment.kind is not Kind.WAIT:
            return min(segment.seconds, sum(collection.seconds for collection in segment.collections))
        # A wait goes on without the lock. It was held up only if it ended with a collection, and later than usual.
        last = segment.collections[-1]
        if segment.started_s + segment.seconds - last.taken_s > _RESUMES_WITHIN_S:
            return 0.0
        waits_s = sorted(self._longest_waits_s) or [0.0]
        return min(last.seconds, segment.seconds - waits_s[len(waits_s) // 2])

    def _pieces_of_own_thread(self, segments: list[Segment], ends_step: bool) -> Iterator[Piece]:
        evaluation = _evaluation_in(segments)
        phase_of_evaluation = self._phase_of_evaluation([segments[number] for number in evaluation])
        self._this_step_evaluates |= bool(evaluation)
        if ends_step:
            self._last_step_evaluated = self._this_step_evaluates
            self._this_step_evaluates = False

        for number, place in enumerate(_places(segments)):
            segment = segments[number]
            is_part_of_evaluation = number in evaluation and segment.kind not in (*_TRAINING, Kind.SAVING)
            if is_part_of_evaluation and phase_of_evaluation:
                yield Piece(phase_of_evaluation, segment, 1.0, segment.samples)
            elif segment.kind in _PHASE_OF_KIND:
                yield Piece(_PHASE_OF_KIND[segment.kind], segment, 1.0, segment.samples)
            elif segment.gpu_work_share:
                yield from self._shared_with_gpu(segment, place)
            else:
                yield from self._shared_out(segment, place)

    def _phase_of_evaluation(self, segments: list[Segment]) -> Phase | None:
        """What happens in every step is no pause. None stands for a part of training, such as a teacher's pass."""
        if not self._last_step_evaluated:
            return Phase.EVALUATION
        if any(segment.kind in (Kind.SCORING, Kind.EVALUATION) for segment in segments):
            return Phase.USER_CODE
        return None

    def _shared_with_gpu(self, segment: Segment, place: _Place) -> Iterator[Piece]:
        phase = Phase.UPDATE if place is _Place.BEFORE_THE_UPDATE else Phase.COMPUTE
        hosts_share = 1 - segment.gpu_work_share
        yield Piece(phase, segment, segment.gpu_work_share, [] if hosts_share else segment.samples)
        if hosts_share:
            for piece in self._shared_out(segment, place):
                yield piece._replace(share=piece.share * hosts_share)

    def _shared_out(self, segment: Segment, place: _Place) -> Iterator[Piece]:
        is_forward = segment.kind is Kind.FORWARD
        by_phase: dict[Phase, list[Sample]] = {}
        for sample in segment.samples:
            if is_forward:
                phase = _phase_in_forward(sample.clues)
            else:
                phase = self._phase_in_gap(sample.clues, place)
                self._latest_phases[place] = phase
            by_phase.setdefault(phase, []).append(sample)
        sampled_s = sum(sample.seconds for sample in segment.samples)
        if not sampled_s:
            yield Piece(Phase.COMPUTE if is_forward else self._phase_of_short_gap(place), segment, 1.0, [])
            return
        for phase, samples in by_phase.items():
            yield Piece(phase, segment, sum(sample.seconds for sample in samples) / sampled_s, samples)

    def _phase_of_short_gap(self, place: _Place) -> Phase:
        latest = self._latest_phases[place]
        return _PHASE_WITHOUT_SAMPLES[place] if latest is Phase.SAVING else latest

    def _phase_in_gap(self, clues: Clues, place: _Place) -> Phase:
        if clues.is_trainers_own:
            return Phase.COMPUTE
        if clues.is_saving:
            return Phase.SAVING
        if clues.is_reporting and not (clues.is_tensor_work and self.loop_waits_for_gpu):
            return Phase.USER_CODE
        if clues.is_housekeeping:
            return Phase.UPDATE
        if place is _Place.BETWEEN_PASSES:
            return self._phase_between_passes(clues)
        if place is _Place.BEFORE_AN_UNSEEN_PASS and clues.is_loading and not clues.is_tensor_work:
            return Phase.INPUT
        if clues.is_tensor_work or clues.is_in_model:
            return _PHASE_WITHOUT_SAMPLES[place]
        return Phase.USER_CODE

    def _phase_between_passes(self, clues: Clues) -> Phase:
        if clues.is_loading:
            return Phase.INPUT
        if clues.is_in_model or (clues.is_tensor_work and self.loop_waits_for_gpu):
            return Phase.COMPUTE
        if clues.is_tensor_work and not self.has_optimizer:  # The loop changes the weights itself.
            return Phase.UPDATE
        return Phase.USER_CODE


def _phase_in_forward(clues: Clues) -> Phase:
    """A trainer may call the user's whole step as a module, with the logging in it."""
    if clues.is_trainers_own:
        return Phase.COMPUTE
    if clues.is_reporting or not (clues.is_in_model or clues.is_tensor_work):
        return Phase.USER_CODE
    return Phase.COMPUTE


def _places(segments: list[Segment]) -> list[_Place]:
    has_forward = any(segment.kind is Kind.FORWARD for segment in segments)
    following_kinds = _following_kinds(segments)
    places = []
    is_in_pass = False
    for segment, following in zip(segments, following_kinds):
        if segment.kind is Kind.FORWARD:
            is_in_pass = True
        elif segment.kind in (*_TRAINING, Kind.INPUT):
            is_in_pass = False
        if is_in_pass:
            places.append(_Place.IN_A_PASS)
        elif following is Kind.UPDATE:
            places.append(_Place.BEFORE_THE_UPDATE)
        elif following is Kind.BACKWARD and not has_forward:
            places.append(_Place.BEFORE_AN_UNSEEN_PASS)
        else:
            places.append(_Place.BETWEEN_PASSES)
    return places


def _following_kinds(segments: list[Segment]) -> list[Kind | None]:
    """For each segment, the next thing that the step does."""
    kinds: list[Kind | None] = []
    following = None
    for segment in reversed(segments):
        kinds.append(following)
        if segment.kind not in _INTERRUPTIONS:
            following = segment.kind
    return kinds[::-1]


def _evaluation_in(segments: list[Segment]) -> range:
    """The segments from the first batch of an evaluation until training goes on. It is empty if there is none."""
    untrained = _passes_that_do_not_train(segments)
    if not untrained:
        return range(0)
    first = min(untrained)
    for number in range(first - 1, -1, -1):
        kind = segments[number].kind
        if kind in (Kind.INPUT, Kind.COMPILING):
            first = number
        elif kind not in _INTERRUPTIONS:
            break
    stop = max(untrained) + 1
    while stop < len(segments):
        segment = segments[stop]
        is_end_of_batches = segment.kind is Kind.INPUT and segment.has_failed
        if segment.kind not in _INTERRUPTIONS and not is_end_of_batches:
            break
        stop += 1
    return range(first, stop)


def _passes_that_do_not_train(segments: list[Segment]) -> list[int]:
    untrained = []
    awaiting_backward: list[int] = []
    for number, segment in enumerate(segments):
        kind = segment.kind
        if kind is Kind.FORWARD or (awaiting_backward and kind in (Kind.INFERENCE, Kind.SCORING)):
            awaiting_backward.append(number)
        elif kind in _ENDS_OF_A_PASS:
            awaiting_backward = []
        elif kind in (Kind.INFERENCE, Kind.SCORING, Kind.EVALUATION):
            untrained.append(number)
        elif kind is Kind.INPUT:
            untrained += awaiting_backward
            awaiting_backward = []
    return untrained
