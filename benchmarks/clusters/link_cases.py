"""Jobs on bad links of the lab, each with the reason and the hosts that its report should name."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.verdicts.programs.jobs import SCRIPTS, Job, horovodrun_in_lab, lab_command, launch_command
from benchmarks.verdicts.programs.launches import Launch, copy_program, kept, monitor, run_to_end

# What a case may do to every host's interface before its job starts. HOST stands for the host's name.
CONDITIONS = {
    "CUBIC": "ip -n HOST route replace 10.99.0.0/24 dev eth0 congctl cubic",
    "BBR": "ip -n HOST route replace 10.99.0.0/24 dev eth0 congctl bbr",
    "single packets": "ip -n HOST link set eth0 gso_max_segs 1",
}


@dataclass(frozen=True)
class Program:
    name: str
    job: Job
    steps_option: str
    four_passes: str
    """The options that make it exchange once for four batches."""
    preset: str = ""
    """The preset of `hvbench train`, which then runs in place of the job's script."""


DDP = Program("DDP", Job(SCRIPTS / "ddp.py", "torchrun"), "--steps", "--accumulate 4 --no-sync")
HOROVOD = Program("horovod.torch", Job(SCRIPTS / "horovod_torch.py", "horovodrun-gloo"), "--steps", "--accumulate 4")
HOROVOD_MPI = replace(HOROVOD, name="horovod.torch, MPI", job=replace(HOROVOD.job, launcher="horovodrun-mpi"))
TAPE = Program("Horovod's tape", Job(SCRIPTS / "horovod_tape.py", "horovodrun-gloo"), "--steps", "")
TAGGER = Program("DDP tagger", Job(SCRIPTS.parent / "tagging/tag_ddp.py", "torchrun"), "--epoch-steps", "--passes 4")
TRAIN = Program(
    "train", Job(SCRIPTS / "train", "horovodrun-gloo"), "--steps", "--set batch.accumulation=4", preset="deep-mnist"
)


@dataclass(frozen=True)
class LinkCase:
    program: Program
    steps: int
    reason: str | None = None
    """None for a healthy job."""
    fault: str = ""
    """Options of `hvbench lab`."""
    slow_host: str | None = None
    hosts: int = 2
    conditions: tuple[str, ...] = ("BBR",)
    options: str = ""
    tries_remedy: bool = False

    @property
    def job(self) -> Job:
        lab_options = self.fault
        if self.slow_host:
            lab_options += f" --slow-host {self.slow_host}"
        job = self.program.job.adding(f"{self.program.steps_option} {self.steps} {self.options}")
        return replace(job, in_lab=True, ranks=self.hosts, lab_options=lab_options)

    def run(self, parent: Path) -> Launch:
        """Runs the case in a folder of its own, unless it is there already."""
        job = self.job
        folder = parent / "-".join([job.name, *self.conditions]).replace(" ", "-")
        if launch := kept(folder):
            return launch
        copy_program(job, folder)
        lab = lab_command(job)
        if self.program.preset:
            train = ["hvbench", "train", self.program.preset, "--run-dir", str(folder / "run")]
            train += ["--set", "exchange.factors=false"]  # The cases' links are chosen for whole gradients.
            inside = [*horovodrun_in_lab(job), *train, *shlex.split(job.options)]
        else:
            inside = launch_command(job, monitor(folder))[len(lab) :]
        return run_to_end([*lab, "sh", "-ec", f'{self._preparation()}\nexec "$@"', "sh", *inside], folder)

    def _preparation(self) -> str:
        commands = "; ".join(CONDITIONS[name] for name in self.conditions).replace("HOST", "$host")
        return f"for host in {' '.join('abcd'[: self.hosts])}; do {commands}; done"


_CUBIC = ("CUBIC",)
_SINGLE = ("CUBIC", "single packets")

DEVELOPMENT = [
    LinkCase(DDP, 70),
    LinkCase(DDP, 70, "loss", "--loss 2%", tries_remedy=True),
    LinkCase(DDP, 40, "latency", "--delay 10ms", tries_remedy=True),
    LinkCase(DDP, 50, "rate", "--link 300mbit", tries_remedy=True),
    LinkCase(DDP, 50, "loss", "--loss 2%", conditions=_SINGLE),
    LinkCase(DDP, 30, "rate", "--link 100mbit --delay 2ms", conditions=_CUBIC),
    LinkCase(DDP, 30, "rate", "--link 200mbit", "c", hosts=4),
    LinkCase(DDP, 35, "loss", "--loss 2%", "c", hosts=4),
    LinkCase(DDP, 25, "latency", "--delay 10ms", "c", hosts=4),
    LinkCase(TRAIN, 30, "loss", "--loss 2%"),
    LinkCase(TRAIN, 20, "latency", "--delay 10ms", conditions=_CUBIC),
    LinkCase(TRAIN, 20, "rate", "--link 400mbit"),
]
"""The report's rules and thresholds were set on these."""

HELD_OUT = [
    LinkCase(HOROVOD, 70),
    LinkCase(TRAIN, 30, conditions=_CUBIC),
    LinkCase(HOROVOD, 70, "loss", "--loss 1%"),
    LinkCase(HOROVOD, 35, "latency", "--delay 5ms", tries_remedy=True),
    LinkCase(HOROVOD, 35, "rate", "--link 150mbit", conditions=_CUBIC),
    LinkCase(TAPE, 40, "loss", "--loss 3%", conditions=_CUBIC),
    LinkCase(TAGGER, 25, "latency", "--delay 20ms"),
    LinkCase(HOROVOD_MPI, 35, "latency", "--delay 15ms", conditions=_CUBIC),
    LinkCase(TRAIN, 20, "loss", "--loss 1%", conditions=_SINGLE, tries_remedy=True),
    LinkCase(TRAIN, 20, "latency", "--delay 20ms"),
    LinkCase(HOROVOD, 25, "rate", "--link 100mbit", "b", hosts=4, tries_remedy=True),
    LinkCase(HOROVOD, 25, "loss", "--loss 3%", "d", hosts=4),
    LinkCase(HOROVOD, 20, "latency", "--delay 5ms", "a", hosts=4),
    LinkCase(DDP, 25, "rate", "--link 120mbit", hosts=4, conditions=_CUBIC),
    LinkCase(TRAIN, 12, "rate", "--link 150mbit", "d", hosts=4, conditions=_CUBIC),
]
"""These were first run after the rules were fixed."""
