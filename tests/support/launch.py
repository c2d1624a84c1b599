"""Real launches of the real command."""

import contextlib
import importlib.util
import os
import subprocess
import time

import psutil
import pytest

from hvbench.errors import UserError
from hvbench.install.toolchain import package_version
from hvbench.lab.cluster import require_lab
from hvbench.terminal import shell_words

needs_mpi = pytest.mark.skipif(
    ".mpi." not in (package_version("horovod") or ""), reason="Horovod was built without MPI"
)
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="the torch extra is not installed")


def _why_no_lab(slurm=False):
    try:
        return require_lab(slurm, loss=True)
    except UserError as error:
        return str(error)


needs_lab = pytest.mark.skipif(bool(reason := _why_no_lab()), reason=reason or "")
needs_slurm = pytest.mark.skipif(bool(reason := _why_no_lab(slurm=True)), reason=reason or "")


def lab(*options):
    return ["hvbench", "lab", *options, "--"]


def on_hosts(hosts, launcher="--gloo"):
    """Naming the interface spares horovodrun a search for it."""
    ranks = sum(int(host.partition(":")[2]) for host in hosts.split(","))
    return ["horovodrun", launcher, "--start-timeout", 120, "--network-interfaces", "eth0", "-np", ranks, "-H", hosts]


def gloo(ranks):
    return ["horovodrun", "--gloo", "-np", ranks]


def sets(*settings):
    return [f"--set={key}={value}" for group in settings for key, value in group.items()]


@contextlib.contextmanager
def started(*command, env=None, output=subprocess.PIPE, **options):
    """Whatever the command starts is gone afterwards."""
    process = psutil.Popen(
        list(map(str, command)),
        env=os.environ | (env or {}),
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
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
    ended = subprocess.CompletedProcess(command, process.returncode, out, err)
    require_status(ended, status)
    return ended


def require_status(ended, status):
    """`status=None` expects any failure."""
    is_as_expected = ended.returncode != 0 if status is None else ended.returncode == status
    assert is_as_expected, f"status {ended.returncode}\n{ended.stdout}\n{ended.stderr}"


class LabShell:
    """Commands on host a of one lab that stays up between them."""

    def __init__(self, process, folder):
        self.process, self._folder, self._count = process, folder, 0

    def start(self, *command):
        """Gives the function that waits for its status and output."""
        self._count += 1
        output, status = (self._folder / f"{self._count}.{kind}" for kind in ("out", "status"))
        words, to_output, to_status = shell_words(*command), shell_words(output), shell_words(status)
        self.process.stdin.write(f"({words} < /dev/null > {to_output} 2>&1; echo $? > {to_status}) &\n")
        self.process.stdin.flush()

        def wait():
            wait_until(lambda: line_count(status) or self.process.poll() is not None, timeout_s=600)
            assert line_count(status), self.process.stderr.read()
            return int(status.read_text()), output.read_text()

        return wait

    def run(self, *command, status=0):
        actual, output = self.start(*command)()
        assert actual == status, output
        return output


@contextlib.contextmanager
def lab_shell(folder, *options):
    with started(*lab(*options), "sh", "-s", cwd=folder) as process:
        yield LabShell(process, folder)


def wait_until(condition, timeout_s=120):
    """A costly condition is asked less often, so that it leaves the cores to the job."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        cpu_before_s = time.thread_time()
        if condition():
            return
        assert time.monotonic() < deadline_s, "it never happened"
        cost_s = time.thread_time() - cpu_before_s
        time.sleep(min(0.05 + 4 * cost_s, 0.5))


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
