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
from hvbench.launch.processes import pass_signals_on, require_program, shell_status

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
_NAMESPACES = ("--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--mount")


@dataclass(frozen=True)
class Lab:
    hosts: int
    link_bits_per_s: float | None
    share_cores: bool
    private_folders: list[str]
    clock_skew_s: int
    command: list[str]
    slurm: bool = False
    slurm_gpus: int = 0

    @property
    def names(self) -> list[str]:
        return list(HOST_NAMES[: self.hosts])


def program(name: str) -> str:
    if path := shutil.which(name, path=f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}"):
        return path
    package = (_PACKAGE_BY_PROGRAM | _SLURM_PACKAGE_BY_PROGRAM)[name]
    raise UserError(f"The lab needs {name}. On Debian or Ubuntu: apt-get install {package}")


def require_lab(slurm: bool = False) -> None:
    for name in [*_PACKAGE_BY_PROGRAM, *(_SLURM_PACKAGE_BY_PROGRAM if slurm else ())]:
        program(name)
    if os.geteuid() != 0:
        raise UserError(
            'The lab needs root, for network namespaces and sshd. Run: sudo env PATH="$PATH" hvbench lab ...'
        )
    trial = [program("unshare"), *_NAMESPACES, program("ip"), "link", "set", "lo", "up"]
    if (refusal := subprocess.run(trial, capture_output=True, text=True)).returncode:
        raise UserError(
            f"The lab cannot make namespaces here ({refusal.stderr.strip()}). It needs the capabilities SYS_ADMIN and "
            "NET_ADMIN; start a container with --privileged."
        )


def run_in_lab(lab: Lab) -> int:
    """The command's exit status."""
    require_lab(lab.slurm)
    require_program(lab.command)
    inside = python_module("hvbench.lab.hosts")
    environment = os.environ | {LAB_VARIABLE: json.dumps(dataclasses.asdict(lab))}
    # Our death kills unshare, whose death kills the lab's first process, whose death kills all the others.
    command = [program("setpriv"), "--pdeathsig", "KILL", program("unshare"), *_NAMESPACES, *inside]
    keeper = subprocess.Popen(command, env=environment)

    def send(number: int) -> None:
        # unshare ignores these signals.
        with contextlib.suppress(psutil.NoSuchProcess):
            for first in psutil.Process(keeper.pid).children():
                first.send_signal(number)

    pass_signals_on(send)
    return shell_status(keeper.wait())


def current_lab() -> Lab | None:
    """The one that this process is in."""
    return Lab(**json.loads(DESCRIPTION.read_bytes())) if DESCRIPTION.is_file() else None


@contextlib.contextmanager
def links_capped(hosts: list[str], bits_per_s: float | None) -> Iterator[None]:
    """None is the lab's own rate, which a sweep that was killed had no time to restore. Outside a lab, nothing."""
    lab = current_lab()
    own = [host for host in hosts if lab and len(hosts) > 1 and host in lab.names]

    def cap(rate: float | None) -> None:
        for host in own:
            cap_link(host, rate or (lab.link_bits_per_s if lab else None))

    cap(bits_per_s)
    try:
        yield
    finally:
        cap(None)


def cap_link(host: str, bits_per_s: float | None) -> None:
    """Inside the lab: both directions of a host's link to the switch."""
    shape = ["root", "noqueue"]
    if bits_per_s:
        # A bucket of 4 ms bridges a late timer; it must also hold one of the kernel's 64 kB packets.
        burst_bytes = max(96_000, int(bits_per_s / 8 * 0.004))
        shape = ["root", "tbf", "rate", f"{bits_per_s:.0f}bit", "burst", str(burst_bytes), "latency", "50ms"]
    for namespace, device in ((host, "eth0"), ("switch", f"port-{host}")):
        must_run(program("tc"), "-n", namespace, "qdisc", "replace", "dev", device, *shape)


def must_run(*command: str) -> None:
    if (done := subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)).returncode:
        raise UserError(f"The lab could not be built: `{' '.join(command)}` said: {done.stderr.strip()}")
