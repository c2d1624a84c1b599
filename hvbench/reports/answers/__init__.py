"""The questions that people ask about a run, and their answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.reports.answers import hardware, model, network, time_spent
from hvbench.reports.answers.reply import AnswerState, Reply, Subject


@dataclass(frozen=True)
class Answer:
    id: str
    question: str
    topic: str
    """A short noun, for a list of what was not measured."""
    answer: str
    detail: str
    state: AnswerState


class _Question(NamedTuple):
    id: str
    text: str
    topic: str
    reply: Callable[[Subject], Reply | None]
    """Gives None where nobody would ask the question of this run."""


_QUESTIONS = (
    _Question("duration", "How long did it take?", "wall time", time_spent.duration),
    _Question("step", "How long was a step?", "step time", time_spent.step),
    _Question("slowdowns", "Was it slower for part of the run?", "slowdowns", time_spent.slowdowns),
    _Question("hardware", "Were the GPUs (or CPUs) fully used?", "use of the hardware", hardware.use),
    _Question("network", "Was the network the bottleneck?", "load on the network", network.bottleneck),
    _Question(
        "correlation",
        "How does step time correlate with network traffic?",
        "traffic within a step",
        network.correlation,
    ),
    _Question("memory", "Does memory keep growing?", "memory growth", hardware.memory),
    _Question("energy", "How much energy did it take?", "energy", hardware.energy),
    _Question("fully_trained", "Is the model fully trained?", "convergence", model.fully_trained),
    _Question("overfitting", "Is it overfitting?", "overfitting", model.overfitting),
    _Question(
        "after_best", "What was spent after the best checkpoint?", "time after the best step", time_spent.after_best
    ),
    _Question("learning_rate", "What did the learning rate do, and why?", "learning rate", model.learning_rate),
    _Question("data", "How big was the data?", "size of the data", model.data),
    _Question("checkpoint", "How big is the checkpoint, and which files is that?", "checkpoint size", model.checkpoint),
)


def answers(subject: Subject) -> list[Answer]:
    """The answers in the order of the questions. report.json has all of them, whatever their state."""
    found = []
    for question in _QUESTIONS:
        reply = question.reply(subject)
        if reply is None:
            continue
        answer = Answer(
            id=question.id,
            question=question.text,
            topic=question.topic,
            answer=reply.answer,
            detail=reply.detail,
            state=reply.state,
        )
        found.append(answer)
    return found
