"""Real launches of the real command."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from hvbench.install.toolchain import package_version

TWO_HOSTS = Path(__file__).with_name("two-hosts")

needs_mpi = pytest.mark.skipif(
    ".mpi." not in (package_version("horovod") or ""), reason="Horovod was built without MPI"
)
needs_two_hosts = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/usr/sbin/sshd").exists() or not shutil.which("ip"),
    reason="two hosts need root, openssh-server and iproute2",
)


def gloo(ranks):
    return ["horovodrun", "--gloo", "-np", ranks]


def sets(*settings):
    return [f"--set={key}={value}" for group in settings for key, value in group.items()]


@contextlib.contextmanager
def started(*command, env=None, **options):
    """Whatever the command starts is gone afterwards."""
    process = psutil.Popen(
        list(map(str, command)),
        env=os.environ | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        **options,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for own in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    own.kill()
        process.wait()


def run(*command, status=0, stdin=None, timeout_s=600, **options):
    with started(*command, **options) as process:
        out, err = process.communicate(stdin, timeout=timeout_s)
    succeeded_as_expected = process.returncode != 0 if status is None else process.returncode == status
    assert succeeded_as_expected, f"status {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def wait_until(condition, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.05)


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
