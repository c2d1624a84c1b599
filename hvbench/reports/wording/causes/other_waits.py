"""The words for a wait that is not known to be for the gradients."""

from hvbench import units
from hvbench.analysis.causes.buffer_broadcast import BufferBroadcast
from hvbench.analysis.causes.other_waits import OtherCollectives, UnexplainedWait
from hvbench.reports.wording.causes.words import Scene, Words

_NAMED_COLLECTIVES = 3


def other_collectives(facts: OtherCollectives, scene: Scene) -> Words:
    parts = [f"{time.name} {units.duration(time.seconds)}" for time in facts.collectives[:_NAMED_COLLECTIVES]]
    return Words(
        f"Collectives with no computing beside them take {scene.of_a_step(facts.exposed_s)}. With their waits for "
        f"slower ranks, the longest are: {', '.join(parts)}."
    )


def unexplained_wait(facts: UnexplainedWait, scene: Scene) -> Words:
    return Words(
        f"Even the slowest rank waits for {scene.of_a_step(facts.exposed_s)}. That is the exchange or, in a pipeline, "
        "its bubbles: nothing was recorded that tells them apart.",
        next_step="A trace of PyTorch's profiler, or `hvbench monitor -- COMMAND`, shows what the ranks wait in.",
    )


def buffer_broadcast(facts: BufferBroadcast, scene: Scene) -> Words:
    return Words(
        f"DDP's broadcast of the model's buffers before each forward pass takes {scene.of_a_step(facts.seconds)}. "
        f"With the gradients, all ranks wait for {units.duration(facts.exposed_s)}.",
        "Give DDP `broadcast_buffers=False`. Buffers that change, as batch norm's do, then differ between the ranks.",
    )
