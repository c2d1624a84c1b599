"""All measured points of one job, made to agree in what they leave open, and the setup that a choice stands for."""

import dataclasses
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from hvbench.analysis.model.calibration import calibrated_stack, measured_exchange
from hvbench.analysis.model.last_rank import Cores
from hvbench.analysis.model.pooled.fit import PooledFit
from hvbench.analysis.model.pooled.observations import Observation, Setup, Times
from hvbench.analysis.model.sending import Sending
from hvbench.analysis.prediction import CannotPredict, Obstacle, WhatIf, require_fitting, require_possible, size_between
from hvbench.analysis.studies.forecast.points import MeasuredPoint, Place
from hvbench.analysis.studies.grouping import grouped
from hvbench.rundir.netbench_result import NetbenchResult
from hvbench.rundir.points import Choice

MAX_FITTED_POINTS = 400
Value = TypeVar("Value")


class NotOneJob(Exception):
    """The points differ in a trait. Each of its values comes with one place that has it."""

    def __init__(self, trait: str, places: dict[str, Place]) -> None:
        super().__init__(trait)
        self.trait = trait
        self.places = places


class BatchMissing(Exception):
    """A point has no batch, and the others have several."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.place = place


@dataclass(frozen=True)
class Pool:
    points: list[MeasuredPoint]
    calibration: NetbenchResult | None = None

    @classmethod
    def of(
        cls, points: Sequence[MeasuredPoint], choices: Sequence[Choice] = (), calibration: NetbenchResult | None = None
    ) -> Self:
        """If no point has a batch or a size of gradients, and all choices have the same, that is the points' too."""
        _require_one_job(points)
        batches = {point.setup.batch for point in points} - {None}
        sizes = [point.setup.gradient_bytes for point in points if point.setup.gradient_bytes]
        batch = _only(batches or {choice.batch for choice in choices})
        gradient_bytes = _commonest(sizes) if sizes else _only({choice.gradient_bytes for choice in choices})
        stacks = [point.setup.stack for point in points if point.states_its_stack]
        usual_stack = _commonest(stacks) if stacks else None
        with_matrices = next((point.setup for point in points if point.setup.gradients.matrices), None)
        completed = []
        for point in points:
            setup = point.setup
            if setup.batch is None and len(batches) > 1:
                raise BatchMissing(point.place)
            if with_matrices and setup.gradient_bytes is None:
                point = point.with_setup(gradients=with_matrices.gradients, sending=with_matrices.sending)
            stack = setup.stack
            if usual_stack and not point.states_its_stack:
                stack = dataclasses.replace(usual_stack, transport=stack.transport)
            point = point.with_setup(
                stack=stack, batch=setup.batch or batch, gradient_bytes=setup.gradient_bytes or gradient_bytes
            )
            completed.append(point)
        return cls(completed, calibration)

    @cached_property
    def reference(self) -> MeasuredPoint:
        """The largest point, and of several the one that trains fastest. Choices keep what they leave open from it."""
        return max(self.points, key=_size_and_speed)

    @cached_property
    def measured_choices(self) -> list[Choice]:
        """Each measured setup once. Links that were measured to be about the same are one."""
        choices = {}
        for point in sorted(self.points, key=lambda point: (point.setup.hosts, point.setup.ranks)):
            setup = point.setup
            choice = Choice(
                hosts=setup.hosts,
                ranks=setup.ranks,
                batch=setup.batch,
                accumulation=setup.accumulation,
                transport=setup.stack.transport if setup.hosts > 1 else None,
                gradient_bytes=setup.gradient_bytes,
                name=point.name,
                price_per_host_hour=point.price_per_host_hour,
            )
            link_bits_per_s = setup.link_bits_per_s if setup.hosts > 1 else None
            rough_link = round(3 * math.log2(link_bits_per_s or 1))
            choices[choice, rough_link] = dataclasses.replace(choice, link_bits_per_s=link_bits_per_s)
        return list(choices.values())

    def template(self, choice: Choice) -> MeasuredPoint:
        """The point that a choice differs from: the reference, unless another is nearer in transport or link."""

        def likeness(point: MeasuredPoint) -> tuple[bool, float]:
            setup = point.setup
            has_transport = setup.stack.usual_on(setup.link_bits_per_s).transport == choice.transport
            if not choice.link_bits_per_s:
                return has_transport, 0.0
            if not setup.link_bits_per_s or setup.hosts == 1:
                return has_transport, -math.inf
            return has_transport, -abs(math.log(setup.link_bits_per_s / choice.link_bits_per_s))

        return max(self._largest_on_each_network, key=likeness)

    def setup_of(self, choice: Choice, what_if: WhatIf | None = None) -> Setup:
        like = self.template(choice).setup
        if self._calibrated:
            measured = dataclasses.replace(self.reference.setup.sending, fp16=False)
            like = dataclasses.replace(self._calibrated.setup, sending=measured)
        sending = what_if.sending_after(like.sending) if what_if else like.sending
        require_possible(sending, self.reference.ruled_out)
        if choice.batch and like.batch is None:
            raise CannotPredict(Obstacle.BATCH_NOT_KNOWN)
        ranks, hosts = size_between(choice.ranks, choice.hosts, like.ranks, like.hosts)
        link_bits_per_s = choice.link_bits_per_s or like.link_bits_per_s
        stack = dataclasses.replace(like.stack, transport=choice.transport or like.stack.transport)
        if like.is_calibrated:
            stack = stack.summing_like(self.reference.setup.stack)
        return dataclasses.replace(
            like,
            hosts=hosts,
            ranks=ranks,
            # A transport that was assumed for a measured link stays, or the measurement would not count.
            stack=stack.usual_on(like.link_bits_per_s if like.hosts > 1 else link_bits_per_s),
            batch=choice.batch or like.batch,
            accumulation=choice.accumulation or like.accumulation,
            link_bits_per_s=link_bits_per_s,
            gradient_bytes=choice.gradient_bytes or like.gradient_bytes,
            sending=sending,
            cores=self.cores_of_a_rank(ranks, hosts),
        )

    def price_of(self, setup: Setup) -> float | None:
        """The price of a host like this one, if the measured points give exactly one."""
        return _only(self._prices.get(_kind_of_host(setup), set())) or _only(set().union(*self._prices.values()))

    def cores_of_a_rank(self, ranks: int, hosts: int) -> float | None:
        if (ranks, hosts) in self._measured_cores:
            return self._measured_cores[ranks, hosts]
        return self._most_cores.of_a_rank(ranks, hosts) if self._most_cores else None

    @cached_property
    def observations(self) -> list[Observation]:
        """What the model is fitted to, in an order that does not depend on that of the sources."""
        observations = [Observation(with_a_transport(point.setup), point.times) for point in self.points]
        if len(observations) > MAX_FITTED_POINTS:
            observations = _fewer(observations)
        return sorted(observations, key=repr) + ([self._calibrated] if self._calibrated else [])

    @cached_property
    def fit(self) -> PooledFit:
        return PooledFit.of(self.observations)

    @cached_property
    def _largest_on_each_network(self) -> list[MeasuredPoint]:
        across = [point for point in self.points if point.setup.hosts > 1] or self.points
        by_network = grouped(across, lambda point: (point.setup.link_bits_per_s, point.setup.stack.transport))
        largest = [max(points, key=_size_and_speed) for points in by_network.values()]
        return sorted(largest, key=_size_and_speed, reverse=True)[:MAX_FITTED_POINTS]

    @cached_property
    def _prices(self) -> dict[object, set[float]]:
        priced = [point for point in self.points if point.price_per_host_hour is not None]
        by_kind = grouped(priced, lambda point: _kind_of_host(with_a_transport(point.setup)))
        return {kind: {point.price_per_host_hour or 0.0 for point in points} for kind, points in by_kind.items()}

    @cached_property
    def _measured_cores(self) -> dict[tuple[int, int], float]:
        return {(point.setup.ranks, point.setup.hosts): point.setup.cores for point in self.points if point.setup.cores}

    @cached_property
    def _most_cores(self) -> Cores | None:
        """Those of the reference's hosts, for as many threads as any rank had."""
        if not self.reference.cores:
            return None
        return self.reference.cores._replace(threads=max(point.cores.threads for point in self.points if point.cores))

    @cached_property
    def _calibrated(self) -> Observation | None:
        """The calibration, as a measurement of the job's allreduce on a cluster of its own."""
        if self.calibration is None:
            return None
        like = self.reference.setup
        if like.gradient_bytes is None:
            raise CannotPredict(Obstacle.GRADIENTS_NOT_KNOWN)
        require_fitting(self.calibration, like.stack.device, like.gradient_bytes)
        stack = calibrated_stack(self.calibration, like.stack)
        exchange = measured_exchange(self.calibration, stack, like.gradient_bytes)
        setup = dataclasses.replace(
            like,
            hosts=exchange.hosts,
            ranks=exchange.ranks,
            stack=stack.usual_on(None) if exchange.hosts > 1 else stack,
            link_bits_per_s=None,
            sending=Sending(),
            is_calibrated=True,
        )
        return Observation(setup, Times(allreduce_s=exchange.seconds))


def with_a_transport(setup: Setup) -> Setup:
    stack = setup.stack.usual_on(setup.link_bits_per_s)
    return setup if stack is setup.stack else dataclasses.replace(setup, stack=stack)


def _require_one_job(points: Sequence[MeasuredPoint]) -> None:
    for trait in dict.fromkeys(name for point in points for name in point.traits):
        places: dict[str, Place] = {}
        for point in points:
            if trait in point.traits:
                places.setdefault(point.traits[trait], point.place)
        if len(places) > 1:
            raise NotOneJob(trait, places)


def _size_and_speed(point: MeasuredPoint) -> tuple[int, int, float]:
    setup = point.setup
    return setup.hosts, setup.ranks, (setup.batch or 1) * setup.accumulation / point.times.step_s


def _kind_of_host(setup: Setup) -> object:
    return setup.link_bits_per_s, setup.stack.transport, setup.ranks_per_host


def _only(values: set[Value]) -> Value | None:
    return next(iter(values)) if len(values) == 1 else None


def _commonest(values: Iterable[Value]) -> Value:
    return Counter(sorted(values, key=repr)).most_common(1)[0][0]


def _fewer(observations: list[Observation]) -> list[Observation]:
    """The median of each setup's repeats. If those are still too many, each size gives about as many as the others."""
    medians = []
    for repeats in grouped(observations, lambda observation: observation.setup).values():
        step_s = statistics.median_low(observation.times.step_s for observation in repeats)
        medians.append(next(observation for observation in repeats if observation.times.step_s == step_s))
    medians.sort(key=repr)
    random.Random(0).shuffle(medians)
    by_size = grouped(medians, lambda observation: (observation.setup.hosts, observation.setup.stack))
    in_turns = [(turn, observation) for alike in by_size.values() for turn, observation in enumerate(alike)]
    in_turns.sort(key=lambda entry: entry[0])
    return [observation for _, observation in in_turns[:MAX_FITTED_POINTS]]
