"""The lab's first process: it builds the switch and the hosts, then runs the command on the first host."""

import contextlib
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from hvbench.errors import UserError, explain
from hvbench.lab import slurm as lab_slurm
from hvbench.lab.cluster import DESCRIPTION, FILES, LAB_VARIABLE, Lab, must_run, program
from hvbench.lab.network import address, build_network
from hvbench.launch.processes import shell_status
from hvbench.launch.signals import passed_on_to

_SSH_WAIT_S = 20.0


def _write_settings(lab: Lab) -> None:
    """Writes the lab's host names, key and ssh settings, and mounts them over the machine's for the lab alone."""
    # horovodrun remembers interfaces by host name, and must not take the lab's for a real cluster's.
    horovod_cache = Path.home() / ".horovod"
    horovod_cache.mkdir(exist_ok=True)
    for folder in ("/run", horovod_cache):
        must_run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", str(folder))
    FILES.mkdir()
    without_command = dataclasses.replace(lab, command=[])  # The command may hold secrets.
    DESCRIPTION.write_text(json.dumps(dataclasses.asdict(without_command)))
    Path("/run/sshd").mkdir()
    must_run(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", f"{FILES}/id")
    addresses = [f"{address(number)} {name}" for number, name in enumerate(lab.names)]
    files = {
        "hosts": ["127.0.0.1 localhost", *addresses],
        "known_hosts": [f"* {(FILES / 'id.pub').read_text()}"],
        "client": [f"IdentityFile {FILES}/id", f"UserKnownHostsFile {FILES}/known_hosts"],
        "server": [
            f"HostKey {FILES}/id",
            f"AuthorizedKeysFile {FILES}/id.pub",
            "PermitRootLogin prohibit-password",
            "PasswordAuthentication no",
            "StrictModes no",
            "UsePAM yes",
            "PidFile none",
        ],
    }
    for name, lines in files.items():
        (FILES / name).write_text("\n".join(lines) + "\n")
    must_run("mount", "--bind", f"{FILES}/hosts", "/etc/hosts")
    must_run("mount", "--bind", f"{FILES}/client", "/etc/ssh/ssh_config")


def _cores_of(lab: Lab, number: int) -> list[int]:
    """A host's share of the cores. It gets all of them if they are shared, or too few to divide."""
    cores = sorted(os.sched_getaffinity(0))
    cores_per_host = len(cores) // lab.hosts
    if lab.share_cores or cores_per_host == 0:
        return cores
    first = number * cores_per_host
    return cores[first : first + cores_per_host]


def _on_host(lab: Lab, number: int, command: list[str]) -> list[str]:
    """The command that runs `command` with a host's name, network, folders, clock and cores."""
    name = lab.names[number]
    is_first_host = number == 0
    enter = [program("nsenter"), f"--net=/run/netns/{name}", program("unshare"), "--uts", "--mount"]
    if lab.clock_skew_s and not is_first_host:
        enter += ["--time", f"--monotonic={lab.clock_skew_s}", "--fork"]

    # /sys shows the interfaces of whoever mounted it. The control groups below it must stay.
    script = [
        f"echo {name} > /proc/sys/kernel/hostname",
        f"mkdir -p {FILES}/groups",
        f"mount --rbind /sys/fs/cgroup {FILES}/groups",
        "mount -t sysfs sysfs /sys",
        f"mount --rbind {FILES}/groups /sys/fs/cgroup",
    ]
    if not is_first_host:
        script += [f"mount -t tmpfs tmpfs {shlex.quote(folder)}" for folder in lab.private_folders]
    cores = ",".join(map(str, _cores_of(lab, number)))
    script.append(f'exec taskset -c {cores} "$@"')
    return [*enter, "sh", "-ec", "\n".join(script), "lab", *command]


def _start_server(lab: Lab, number: int, command: list[str], log_name: str) -> None:
    with (FILES / f"{log_name}.log").open("ab") as log:
        server = _on_host(lab, number, command)
        subprocess.Popen(server, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def _start_slurm(lab: Lab) -> None:
    cores_by_host = {name: len(_cores_of(lab, number)) for number, name in enumerate(lab.names)}
    lab_slurm.prepare(cores_by_host, lab.slurm_gpus)
    _start_server(lab, 0, [program("slurmctld"), "-D", "-i"], "slurm")
    for number in range(lab.hosts):
        _start_server(lab, number, [program("slurmd"), "-D"], "slurm")
    lab_slurm.wait_for_nodes(lambda command: _on_host(lab, 0, command), lab.hosts)


def _start_ssh_servers(lab: Lab) -> None:
    for number, name in enumerate(lab.names):
        _start_server(lab, number, [program("sshd"), "-D", "-e", "-f", f"{FILES}/server"], name)
    deadline_s = time.monotonic() + _SSH_WAIT_S
    for name in lab.names:
        _wait_for_ssh_server(name, deadline_s)


def _wait_for_ssh_server(host: str, deadline_s: float) -> None:
    while True:
        log = (FILES / f"{host}.log").read_text(errors="replace")
        if "Server listening" in log:
            return
        if time.monotonic() > deadline_s:
            raise UserError(f"The lab's host {host} did not start its sshd: {log.strip()}")
        time.sleep(0.02)


def _run_command(lab: Lab) -> int:
    """Runs the user's command on the first host, and returns its exit status."""
    # As process 1, this one inherits every orphan and must wait for all of them, which a `Job` does not do.
    command = subprocess.Popen(_on_host(lab, 0, lab.command))

    def send_to_command(number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(command.pid, number)

    with passed_on_to(send_to_command):
        while True:
            pid, status = os.wait()
            if pid == command.pid:
                return shell_status(os.waitstatus_to_exitcode(status))


def main(lab: Lab) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):  # Process 1 ignores a signal that it has no handler for.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        _write_settings(lab)
        build_network(lab)
        _start_ssh_servers(lab)
        if lab.slurm:
            _start_slurm(lab)
    except (UserError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        return UserError.exit_status
    return _run_command(lab)


if __name__ == "__main__":
    sys.exit(main(Lab(**json.loads(os.environ.pop(LAB_VARIABLE)))))
