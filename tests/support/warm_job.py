"""A real job that stays up and runs one hvbench command after another, so that TensorFlow starts only once."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from hvbench.launch.rendezvous import Rendezvous, slots_of
from tests.support import warm_rank
from tests.support.launch import gloo, require_status, started, wait_until


class WarmJob:
    """Call it with the arguments of `hvbench`. It starts at the first call, and again after a command that ends it."""

    def __init__(self, ranks, new_folder):
        self._ranks = ranks
        self._new_folder = new_folder
        self._held = contextlib.ExitStack()
        self._process = None

    def __call__(self, *arguments, status=0, cwd=None, env=None, stdin="", fault=None, timeout_s=600):
        """`status=None` expects any failure. `fault` is the (kind, rank, step) of faulty.py."""
        if self._process is None:
            self._start()
        self._commands += 1
        files = warm_rank.CommandFiles(self._folder, self._commands)
        request = warm_rank.Request(
            arguments=[str(argument) for argument in arguments],
            cwd=str(cwd or Path.cwd()),
            environment=self._changed_variables() | self._store_variables | (env or {}),
            fault=fault,
        )
        files.stdin.write_text(stdin, encoding="utf-8")
        files.send(request)
        try:
            wait_until(lambda: self._has_ended(files), timeout_s)
        except BaseException:
            self.close()
            raise
        ended = self._outcome(request, files)
        require_status(ended, status)
        return ended

    def train_all(self, folder, runs):
        """`runs` are (the run directory's name, the other arguments of `train`). Gives all that they printed."""
        return "".join(self("train", *arguments, "--run-dir", folder / name).stdout for name, arguments in runs)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def close(self):
        self._held.close()
        self._process = None

    def _start(self):
        self._folder = self._new_folder()
        self._commands = 0
        self._first_environment = dict(os.environ)
        self._store_variables = self._start_store() if self._ranks > 1 else {}
        launcher = gloo(self._ranks) if self._ranks > 1 else []
        log = self._held.enter_context((self._folder / "job.log").open("w"))
        program = [sys.executable, "-m", warm_rank.__name__, self._folder, os.getpid()]
        checkout = Path(__file__).parents[2]
        self._process = self._held.enter_context(started(*launcher, *program, output=log, cwd=checkout))

    def _start_store(self):
        """horovodrun's own store now and then keeps the ranks' last addresses, which spoils their next start."""
        store = self._held.enter_context(Rendezvous("127.0.0.1", slots_of({"localhost": self._ranks})))
        self._held.callback(store.shutdown)
        host, port = store.server_address
        return {"HOROVOD_GLOO_RENDEZVOUS_ADDR": host, "HOROVOD_GLOO_RENDEZVOUS_PORT": str(port)}

    def _changed_variables(self):
        """Those that a test or a fixture has set or removed since the job started. None removes one."""
        names = {*os.environ, *self._first_environment}
        return {
            name: os.environ.get(name) for name in names if os.environ.get(name) != self._first_environment.get(name)
        }

    def _has_ended(self, files):
        all_answered = all(files.status(rank).exists() for rank in range(self._ranks))
        return all_answered or self._process.poll() is not None

    def _outcome(self, request, files):
        ranks = range(self._ranks)
        stdout = "".join(_text(files.stdout(rank)) for rank in ranks)
        stderr = "".join(_text(files.stderr(rank)) for rank in ranks)
        if all(files.status(rank).exists() for rank in ranks):
            status = max(int(files.status(rank).read_text()) for rank in ranks)
        else:
            status = self._process.returncode or 1
            stderr += _text(self._folder / "job.log")
            self.close()
        return subprocess.CompletedProcess(request.arguments, status, stdout, stderr)


def _text(path):
    return path.read_text(encoding="utf-8") if path.exists() else ""
