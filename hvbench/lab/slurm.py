"""A real Slurm on the lab's hosts. Its key, settings and state live in the lab's own /run."""

import os
import secrets
import subprocess
import time
from collections.abc import Callable

from hvbench.errors import UserError
from hvbench.lab.cluster import FILES, must_run, program

_FOLDER = FILES / "slurm"
_WAIT_S = 60.0
# Control groups are the machine's and not the lab's, so Slurm must keep out of them.
# A requeued job waits until its credential has expired, which by default takes two minutes.
_SETTINGS = f"""
ClusterName=lab
SlurmctldHost=a
SlurmUser=root
AuthInfo=socket={_FOLDER}/munge,cred_expire=10
StateSaveLocation={_FOLDER}/state
SlurmdSpoolDir={_FOLDER}/spool-%n
SlurmctldPidFile={_FOLDER}/slurmctld.pid
SlurmdPidFile={_FOLDER}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,bf_interval=5,batch_sched_delay=0
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
"""


def prepare(cores_by_host: dict[str, int], gpus_per_host: int) -> None:
    """Writes the settings and starts munge, whose socket all hosts share."""
    _FOLDER.mkdir()
    lines = [_SETTINGS]
    gres = ""
    if gpus_per_host:
        _declare_gpus(gpus_per_host)
        lines.append("GresTypes=gpu")
        gres = f"Gres=gpu:{gpus_per_host}"
    lines += [f"NodeName={name} CPUs={cores} {gres}" for name, cores in cores_by_host.items()]
    lines += ["PartitionName=lab Nodes=ALL Default=YES", "PartitionName=urgent Nodes=ALL PriorityTier=2"]
    settings = _FOLDER / "slurm.conf"
    settings.write_text("\n".join(lines) + "\n")
    os.environ["SLURM_CONF"] = str(settings)
    key = _FOLDER / "munge.key"
    key.touch(0o600)
    key.write_bytes(secrets.token_bytes(128))
    files = [f"--{kind}-file={_FOLDER}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    must_run(program("munged"), "--force", f"--socket={_FOLDER}/munge", *files)


def _declare_gpus(count: int) -> None:
    """Makes the file that Slurm wants for each GPU. It never opens them, because the lab has no control groups."""
    files = [_FOLDER / f"gpu{number}" for number in range(count)]
    for file in files:
        file.symlink_to(os.devnull)
    (_FOLDER / "gres.conf").write_text("".join(f"Name=gpu File={file}\n" for file in files))


def wait_for_nodes(on_first_host: Callable[[list[str]], list[str]], nodes: int) -> None:
    """Waits until Slurm has so many idle nodes. `on_first_host` wraps a command so that it runs on that host."""
    ask = on_first_host([program("sinfo"), "--noheader", "--Node", "--partition=lab", "--format=%T"])
    deadline_s = time.monotonic() + _WAIT_S
    while subprocess.run(ask, capture_output=True, text=True).stdout.split() != ["idle"] * nodes:
        if time.monotonic() > deadline_s:
            said = (FILES / "slurm.log").read_text(errors="replace").strip()[-1500:]
            raise UserError(f"The lab's Slurm did not come up:\n{said}")
        time.sleep(0.3)
