"""One rank of a warm job: python -m tests.support.warm_rank FOLDER PARENT_PID"""

import contextlib
import dataclasses
import io
import itertools
import json
import os
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import psutil

from hvbench import terminal
from hvbench.cli.main import main
from hvbench.install.status import import_horovod
from hvbench.probe.identity import launched_as
from tests.support import faulty


@dataclasses.dataclass
class Request:
    arguments: list[str]
    cwd: str
    environment: dict[str, str | None]
    fault: tuple[str, int, int] | None


class CommandFiles:
    """The files through which a test and the ranks talk about one command."""

    def __init__(self, folder, number):
        self._folder = folder
        self._number = number
        self.request = folder / f"{number}.json"
        self.stdin = folder / f"{number}.in"

    def stdout(self, rank):
        return self._folder / f"{self._number}-{rank}.out"

    def stderr(self, rank):
        return self._folder / f"{self._number}-{rank}.err"

    def status(self, rank):
        return self._folder / f"{self._number}-{rank}.status"

    def send(self, request):
        write_whole(self.request, json.dumps(dataclasses.asdict(request)))


def write_whole(path, text):
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)


def use_streams(files, rank):
    """Descriptors and not only `sys.stdout`, so that what libraries and child processes print is kept too."""
    with files.stdin.open("rb") as stdin, files.stdout(rank).open("ab") as out, files.stderr(rank).open("ab") as err:
        for descriptor, file in enumerate((stdin, out, err)):
            os.dup2(file.fileno(), descriptor)
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), encoding="utf-8")
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__


def run_command(request):
    """The exit status that a process of its own would have had."""
    os.chdir(request.cwd)
    for name, value in request.environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.argv = ["hvbench", *request.arguments]
    try:
        with faulty.injected(*request.fault) if request.fault else contextlib.nullcontext():
            main()
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def serve(folder, parent_pid):
    import_horovod()
    import horovod.tensorflow as hvd

    from hvbench.training import matmul_speed

    # Every command measures this anew, and beside other tests a longer trial would be no truer.
    matmul_speed._TRIAL_S = 0.01
    rank, _ = launched_as()
    # No launcher ends the other ranks after rank 0's error, so they need not wait for one.
    terminal._LEAVE_IT_TO_RANK_0_S = 0
    for number in itertools.count(1):
        files = CommandFiles(folder, number)
        while not files.request.exists():
            if not psutil.pid_exists(parent_pid):
                return
            time.sleep(0.02)
        use_streams(files, rank)
        with mock.patch.dict(os.environ):
            status = run_command(Request(**json.loads(files.request.read_text())))
        # As at a process's end, this frees a rank that waits for this one. An idle Horovod would also take CPU time.
        hvd.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        write_whole(files.status(rank), str(status))


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
