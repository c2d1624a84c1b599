"""Cases on a tagger of topics. A model that had not read the report's rules wrote them and their answers."""

import re
from dataclasses import replace

from benchmarks.verdicts.programs.case import Case, adding
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job

_FOLDER = SCRIPTS.parent / "tagging"

DDP = Job(_FOLDER / "tag_ddp.py", "torchrun", training_loop="for batch, (tokens, topics) in")
HOROVOD = Job(_FOLDER / "tag_horovod.py", "horovodrun-gloo")
LIGHTNING = Job(_FOLDER / "tag_lightning.py", "torchrun")
KERAS_FIT = Job(_FOLDER / "tag_keras_fit.py", "python", ranks=1)
KERAS_LOOP = Job(_FOLDER / "tag_keras_loop.py", "python", ranks=1)

_SHORT_EPOCHS = "--epochs 6 --epoch-steps 10 --loaders 1"
_DDP_IN_SHORT_EPOCHS = DDP.adding(f"{_SHORT_EPOCHS} --export-every 60")


def _restarting_workers(framework: str, job: Job) -> Case:
    """Each epoch starts a new worker, which parses the lexicon before its first batch."""
    remedies = {
        "persistent_workers": adding("--keep-loaders"),
        r"num_workers=(\d+)": adding(r"--loaders \1"),
        "prefetch": adding("--ahead 8"),
        "Make each batch cheaper": adding("--open-early"),
    }
    name = f"{framework} tagger: workers start anew in each epoch"
    return Case(name, job, job.adding("--keep-loaders"), "input", [], "json.loads(self.lexicon_json)", remedies)


def _without_neighbour(job: Job, match: re.Match) -> Job:
    return replace(job, beside="")


def _neighbour(framework: str, twin: Job, rank: int) -> Case:
    """A process outside the job works on the core to which a rank is bound."""
    job = replace(twin, beside=f"python cores.py {rank}")
    name = f"{framework} tagger: a neighbour on the core of rank {rank}"
    remedies = {"Take away what|other process|other program|of its own": _without_neighbour}
    return Case(name, job, twin, "cpu_contention", [rank], remedies=remedies)


def _rewritten_journal(framework: str, twin: Job, ranks: list[int]) -> Case:
    """All metrics so far are written again after each step."""
    name = f"{framework} tagger: the whole log is rewritten"
    remedies = {"less often": adding("--journal-every 10")}
    return Case(name, twin.adding("--journal-every 1"), twin, "user_code", ranks, "json.dump(self.rows", remedies)


def _sorted_shards(framework: str, twin: Job, sharding: str, rank: int) -> Case:
    """A corpus that is sorted by length is cut in two, so one rank has the longer batch in every step."""
    name = f"{framework} tagger: rank {rank} has the long half of the corpus"
    remedies = {"Deal the data out evenly|similar length|Take away what": adding("--sharding dealt")}
    return Case(name, twin.adding(f"--sharding {sharding}"), twin, "straggler", [rank], remedies=remedies)


def _collective_for_each_metric(framework: str, twin: Job, topics: int, line: str) -> Case:
    """Each number is summed over the ranks in a blocking call of its own."""
    accumulate = adding(r"--passes \1 --epoch-steps 30")
    remedies = {
        "less often": adding("--score-every 10"),
        r"Exchange once for (\d+) times": accumulate,
        r"backward_passes_per_step=(\d+)": accumulate,
        r"no_sync\(\)": adding("--passes 2 --epoch-steps 30"),
        "Halve the bytes": adding("--half"),
    }
    name = f"{framework} tagger: a collective for each metric"
    return Case(name, twin.adding(f"--scored-topics {topics}"), twin, "communication", [], line, remedies)


CASES = [
    Case(
        "DDP tagger, short epochs with a lasting worker and one export", _DDP_IN_SHORT_EPOCHS.adding("--keep-loaders")
    ),
    _restarting_workers("DDP", _DDP_IN_SHORT_EPOCHS),
    _neighbour("DDP", DDP.adding("--bind"), rank=1),
    _rewritten_journal("DDP", DDP, ranks=[0]),
    _sorted_shards("DDP", DDP, "short-first", rank=1),
    _collective_for_each_metric("DDP", DDP, 128, "distributed.all_reduce(topic_hits)"),
    Case(
        "DDP tagger: rank 0 compresses its weights with NumPy",
        DDP.adding("--export-every 2"),
        DDP,
        "checkpoint",
        [0],
        "np.savez_compressed(",
        {r"[Ss]ave only every ([\d,]+) steps": adding(r"--export-every \1"), "less often": adding("--export-every 20")},
    ),
    Case("Horovod tagger, slow uploads in a thread", HOROVOD.adding("--upload-ms 200")),
    _neighbour("Horovod", HOROVOD, rank=0),
    _sorted_shards("Horovod", HOROVOD, "long-first", rank=0),
    _collective_for_each_metric("Horovod", HOROVOD, 32, "hvd.allreduce(count"),
    _restarting_workers("Lightning", LIGHTNING.adding(_SHORT_EPOCHS)),
    _rewritten_journal("Keras", KERAS_FIT, ranks=[]),
    Case(
        "Keras tagger: a trace for each value of a Python number",
        KERAS_LOOP,
        KERAS_LOOP.adding("--typed"),
        "recompilation",
        line="learn(tokens, topics, decayed)",
        remedies={"input_signature": adding("--typed")},
    ),
]
