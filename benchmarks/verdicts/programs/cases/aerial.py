"""Cases on a classifier of aerial tiles, written without sight of the report's rules. The answers are model-labelled.

The healthy jobs have decoys that cost next to nothing: a large buffer, an average of the weights, a rare collective for
the loss, a thread that sleeps, one call of another program, and long steps that all ranks take together.
"""

import re

from benchmarks.verdicts.programs.case import Case, adding
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job

_FOLDER = SCRIPTS.parent / "aerial"

DDP = Job(_FOLDER / "land_ddp.py", "torchrun", training_loop="for step, (images, covers) in")
FSDP = Job(_FOLDER / "land_fsdp.py", "torchrun", training_loop="for step in range(")
LIGHTNING = Job(_FOLDER / "land_lightning.py", "torchrun")
TRAINER = Job(_FOLDER / "land_trainer.py", "python", ranks=1)
HOROVOD = Job(_FOLDER / "land_horovod.py", "horovodrun-gloo")

_WORKERS = r"num_workers=(\d+)"
_CHEAPER = "Make each batch cheaper"
_LESS_OFTEN = "Run that code less often"
_SAVE_SELDOM = r"[Ss]ave only every ([\d,]+) steps"
_THREADS_OR_CORES = r"(?i)threads?\b|\bcores?\b"


def _more_micro_batches(job: Job, match: re.Match) -> Job:
    return job.adding(f"--micro-batches {4 * int(match[1])} --steps 30 --exchange last")


CASES = [
    Case("DDP tiles, with a large buffer and averaged weights", DDP),
    Case(
        "DDP tiles: a data frame is scanned for each label",
        DDP.adding("index_catalogue=False"),
        DDP,
        "input",
        line="self.catalogue.loc[",
        remedies={_WORKERS: adding(r"workers=\1"), _CHEAPER: adding("index_catalogue=True")},
    ),
    Case(
        "DDP tiles: the weights are formatted for a hidden debug message",
        DDP.adding("dump_every=1"),
        DDP,
        "user_code",
        line="log.debug(",
        remedies={_LESS_OFTEN: adding("dump_every=10")},
    ),
    Case(
        "DDP tiles: a constant buffer is broadcast before each forward pass",
        DDP.adding("broadcast_buffers=True"),
        DDP,
        "communication",
        line="model(images), covers, label_smoothing",
        remedies={"broadcast_buffers": adding("broadcast_buffers=False")},
    ),
    Case(
        "DDP tiles: each rank has a thread for each of the host's cores",
        DDP.adding("threads=2"),
        DDP,
        "cpu_contention",
        remedies={_THREADS_OR_CORES: adding("threads=1")},
    ),
    Case(
        "DDP tiles: rank 1 lacks the fast kernels",
        DDP.adding("plain_kernels_on=1"),
        DDP,
        "straggler",
        [1],
        remedies={"Take away what only it does": adding("plain_kernels_on=None")},
    ),
    Case("FSDP tiles, in micro-batches", FSDP),
    Case(
        "FSDP tiles: weights are gathered and gradients scattered for each micro-batch",
        FSDP.adding("--exchange each"),
        FSDP,
        "communication",
        remedies={
            r"Exchange only after the last|no_sync\(\)": adding("--exchange last"),
            r"Exchange once for (\d+) times": _more_micro_batches,
        },
    ),
    Case(
        "FSDP tiles: all ranks save their shards too often",
        FSDP.adding("--snapshot-interval 1"),
        FSDP,
        "checkpoint",
        line="dcp.save(",
        remedies={_SAVE_SELDOM: adding(r"--snapshot-interval \1")},
    ),
    Case("Lightning tiles, compiled, with a progress bar and a sleeping thread", LIGHTNING),
    Case(
        "Lightning tiles: a counter on the module fails the compiler's guard",
        LIGHTNING.adding("--stage_as int"),
        LIGHTNING,
        "recompilation",
        line="logits = self.net(images)",
        remedies={"Compile once": adding("--stage_as tensor")},
    ),
    Case(
        "Lightning tiles: rank 0 draws a figure",
        LIGHTNING.adding("--plot_every 4"),
        LIGHTNING,
        "user_code",
        [0],
        "figure.savefig(",
        {_LESS_OFTEN: adding("--plot_every 40")},
    ),
    Case(
        "Lightning tiles: another thread collects garbage",
        LIGHTNING.adding("--guard_period 0.5"),
        LIGHTNING,
        "garbage_collection",
        line="gc.collect()",
        remedies={r"gc\.collect\(\)": adding("--guard_period 600"), r"gc\.freeze\(\)": adding("--gc_freeze")},
    ),
    Case("Trainer tiles, in one process", TRAINER),
    Case(
        "Trainer tiles: a whole array is read from an archive for each example",
        TRAINER.adding("--unpack false"),
        TRAINER,
        "input",
        line='self.archive["pixels"]',
        remedies={_WORKERS: adding(r"--dataloader_num_workers \1"), _CHEAPER: adding("--unpack true")},
    ),
    Case(
        "Trainer tiles: a callback starts another program",
        TRAINER.adding("--memory_steps 2"),
        TRAINER,
        "user_code",
        line="subprocess.check_output(",
        remedies={_LESS_OFTEN: adding("--memory_steps 20")},
    ),
    Case(
        "Trainer tiles: the Trainer itself saves too often",
        TRAINER.adding("--save_steps 1"),
        TRAINER,
        "checkpoint",
        remedies={_SAVE_SELDOM: adding(r"--save_steps \1")},
    ),
    Case("Horovod tiles, with long steps that the ranks take together", HOROVOD),
    Case(
        "Horovod tiles: each rank draws its own steps for adversarial training",
        HOROVOD.adding("--seed-by-rank"),
        HOROVOD,
        "uneven_work",
        remedies={"Give all ranks the same work": lambda job, match: HOROVOD},
    ),
    Case(
        "Horovod tiles: rank 0 has photographs at full size",
        HOROVOD.adding("--photo-sides 448 32"),
        HOROVOD,
        "input",
        [0],
        "Image.open(",
        {_WORKERS: adding(r"--num-workers \1"), _CHEAPER: adding("--photo-sides 32 32")},
    ),
    Case(
        "Horovod tiles: both ranks are bound to one core",
        HOROVOD.adding("--bind-by cross_rank"),
        HOROVOD,
        "cpu_contention",
        remedies={_THREADS_OR_CORES: adding("--bind-by local_rank")},
    ),
]
