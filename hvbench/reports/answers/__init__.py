"""The questions that people ask about a run. One that does not apply to it has no answer, and is left out."""

from collections.abc import Callable

from hvbench.analysis.findings import Findings
from hvbench.reports.answers import hardware, model, network, time_spent
from hvbench.reports.answers.wording import Answer

_QUESTIONS: dict[str, tuple[str, Callable[[Findings], Answer | None]]] = {
    "duration": ("How long did it take?", time_spent.duration),
    "step": ("How long was a step?", time_spent.step),
    "slowdowns": ("Was it slower for part of the run?", time_spent.slowdowns),
    "hardware": ("Were the GPUs (or CPUs) fully used?", hardware.use),
    "network": ("Was the network the bottleneck?", network.bottleneck),
    "correlation": ("How does step time correlate with network traffic?", network.correlation),
    "memory": ("Does memory keep growing?", hardware.memory),
    "energy": ("How much energy did it take?", hardware.energy),
    "fully_trained": ("Is the model fully trained?", model.fully_trained),
    "overfitting": ("Is it overfitting?", model.overfitting),
    "after_best": ("What was spent after the best checkpoint?", time_spent.after_best),
    "learning_rate": ("What did the learning rate do, and why?", model.learning_rate),
    "data": ("How big was the data?", model.data),
    "checkpoint": ("How big is the checkpoint, and which files is that?", model.checkpoint),
}


def answers(findings: Findings) -> list[dict[str, str]]:
    given = ((key, question, answer(findings)) for key, (question, answer) in _QUESTIONS.items())
    return [{"id": key, "question": q, "answer": answer[0], "detail": answer[1]} for key, q, answer in given if answer]
