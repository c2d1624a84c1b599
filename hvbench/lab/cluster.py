"""An emulated cluster on one machine. It lives in namespaces of its own, so the kernel removes it however it ends."""

import contextlib
import dataclasses
import json
import os
import shutil
import string
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from hvbench.errors import UserError
from hvbench.launch.commands import python_module
from hvbench.launch.job import Job
from hvbench.launch.processes import require_program
from hvbench.launch.signals import passed_on_to

HOST_NAMES = string.ascii_lowercase
FILES = Path("/run/lab")
DESCRIPTION = FILES / "lab.json"
# The lab goes to its first process in this variable, because `ps` would show the secrets in its command.
LAB_VARIABLE = "HVBENCH_LAB"
# sshd must be started by its full path, and an ordinary user's PATH lacks these folders.
_SYSTEM_PATH = "/usr/sbin:/sbin:/usr/bin:/bin"
_PACKAGE_BY_PROGRAM = {
    "ip": "iproute2",
    "tc": "iproute2",
    "sshd": "openssh-server",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
}
_SLURM_PACKAGE_BY_PROGRAM = {"munged": "munge", "slurmctld": "slurmctld", "slurmd": "slurmd", "sinfo": "slurm-client"}
_LOSS_PACKAGE_BY_PROGRAM = {"nft": "nftables"}
_NAMESPACES = ("--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--mount")


@dataclass(frozen=True)
class Lab:
    """What `hvbench lab` was asked for. docs/lab.md describes the options."""

    hosts: int
    link_bits_per_s: float | None
    share_cores: bool
    private_folders: list[str]
    clock_skew_s: int
    command: list[str]
    slurm: bool = False
    slurm_gpus: int = 0
    loss_share: float = 0.0
    delay_s: float = 0.0
    slow_host: str | None = None
    """The one host whose link has the cap, the loss and the delay. Without one, all links have them."""

    @property
    def names(self) -> list[str]:
        return list(HOST_NAMES[: self.hosts])

    @property
    def slow_names(self) -> list[str]:
        return [self.slow_host] if self.slow_host else self.names

    def cap_of(self, host: str) -> float | None:
        """The rate of a host's link in bits a second, or None if it has no cap."""
        return self.link_bits_per_s if host in self.slow_names else None


def program(name: str) -> str:
    """The full path of a program that the lab needs."""
    path = shutil.which(name, path=f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}")
    if path:
        return path
    package = (_PACKAGE_BY_PROGRAM | _SLURM_PACKAGE_BY_PROGRAM | _LOSS_PACKAGE_BY_PROGRAM)[name]
    raise UserError(f"The lab needs {name}. On Debian or Ubuntu: apt-get install {package}")


def require_lab(slurm: bool = False, loss: bool = False) -> None:
    """Refuses a machine that lacks the programs or the privileges for a lab."""
    needed = list(_PACKAGE_BY_PROGRAM)
    if slurm:
        needed += _SLURM_PACKAGE_BY_PROGRAM
    if loss:
        needed += _LOSS_PACKAGE_BY_PROGRAM
    for name in needed:
        program(name)
    if os.geteuid() != 0:
        raise UserError(
            'The lab needs root, for network namespaces and sshd. Run: sudo env PATH="$PATH" hvbench lab ...'
        )
    command = [program("unshare"), *_NAMESPACES, program("ip"), "link", "set", "lo", "up"]
    trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode != 0:
        raise UserError(
            f"The lab cannot make namespaces here ({trial.stderr.strip()}). It needs the capabilities SYS_ADMIN and "
            "NET_ADMIN; start a container with --privileged."
        )


def _require_sound_slow_host(lab: Lab) -> None:
    if lab.slow_host is None:
        return
    if lab.slow_host not in lab.names:
        raise UserError(f"--slow-host {lab.slow_host} is not one of the lab's hosts, which are {', '.join(lab.names)}.")
    if not (lab.link_bits_per_s or lab.loss_share or lab.delay_s):
        raise UserError("--slow-host says whose link is slow. Say how, with --link, --loss or --delay.")


def run_in_lab(lab: Lab) -> int:
    """Builds the lab, runs its command there, and returns that command's exit status."""
    _require_sound_slow_host(lab)
    require_lab(lab.slurm, loss=lab.loss_share > 0)
    require_program(lab.command)
    inside = python_module("hvbench.lab.hosts")
    environment = os.environ | {LAB_VARIABLE: json.dumps(dataclasses.asdict(lab))}
    # Our death kills unshare, whose death kills the lab's first process, whose death kills all the others.
    command = [program("setpriv"), "--pdeathsig", "KILL", program("unshare"), *_NAMESPACES, *inside]
    unshare = Job(command, environment)
    unshare.start()

    def send_to_first_process(number: int) -> None:
        # unshare itself ignores these signals.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(unshare.pid).children():
                child.send_signal(number)

    with passed_on_to(send_to_first_process):
        return unshare.wait()


def current_lab() -> Lab | None:
    """The lab that this process is in, if it is in one."""
    if not DESCRIPTION.is_file():
        return None
    return Lab(**json.loads(DESCRIPTION.read_bytes()))


@contextlib.contextmanager
def links_capped(hosts: list[str], bits_per_s: float | None) -> Iterator[None]:
    """Caps the links of these hosts of the lab for a while. Outside a lab, or for one host, it does nothing.

    Without a rate, it sets the lab's own, which a sweep that was killed had no time to restore.
    """
    lab = current_lab()
    if lab is None or len(hosts) <= 1:
        yield
        return
    lab_hosts = [host for host in hosts if host in lab.names]
    for host in lab_hosts:
        cap_link(host, bits_per_s or lab.cap_of(host))
    try:
        yield
    finally:
        for host in lab_hosts:
            cap_link(host, lab.cap_of(host))


def cap_link(host: str, bits_per_s: float | None) -> None:
    """Caps both directions of a lab host's link to the switch. Without a rate, it removes the cap."""
    shape = ["root", "noqueue"]
    if bits_per_s:
        # A bucket of 4 ms bridges a late timer; it must also hold one of the kernel's 64 kB packets.
        burst_bytes = max(96_000, int(bits_per_s / 8 * 0.004))
        shape = ["root", "tbf", "rate", f"{bits_per_s:.0f}bit", "burst", str(burst_bytes), "latency", "50ms"]
    for namespace, device in ((host, "eth0"), ("switch", f"port-{host}")):
        must_run(program("tc"), "-n", namespace, "qdisc", "replace", "dev", device, *shape)


def must_run(*command: str) -> None:
    """Runs a command that is part of building the lab, and fails with what it said if it fails."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise UserError(f"The lab could not be built: `{' '.join(command)}` said: {done.stderr.strip()}")
