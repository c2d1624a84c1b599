"""Calling hvbench's functions on any host, through the ssh that the launcher will use.

Run as a program, this module is the other end. Each call and each answer is one line of JSON.
"""

import contextlib
import dataclasses
import json
import pkgutil
import queue
import subprocess
import sys
import threading
import typing
from collections.abc import Callable
from typing import Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from hvbench.errors import UserError, explain
from hvbench.launch.commands import launch_environment, python_module
from hvbench.launch.ssh import on_host

Answer = TypeVar("Answer")

# It tells an answer from what a login script prints.
_ANSWER_MARK = "hvbench-answer: "
_TIMEOUT_S = 60.0
_CLOSING_S = 2.0


class HostConnection:
    """A Python process on a host, which runs one function after another until the `with` ends."""

    def __init__(self, host: str) -> None:
        self.host = host
        self._answers: queue.Queue[str | None] = queue.Queue()
        """None stands for the end of the process."""
        self._other_output: list[str] = []
        self._process = subprocess.Popen(
            on_host(host, python_module(__name__)),
            env=launch_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        threading.Thread(target=self._read_answers, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_CLOSING_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def call(self, function: Callable[..., Answer], *arguments: object, timeout_s: float = _TIMEOUT_S) -> Answer:
        """Runs a module's function on the host. Its arguments must be JSON, and its result JSON or a dataclass."""
        assert self._process.stdin
        request = json.dumps([f"{function.__module__}:{function.__name__}", arguments])
        with contextlib.suppress(BrokenPipeError):  # The missing answer will say why.
            self._process.stdin.write(request.encode() + b"\n")
        result, problem = json.loads(self._next_answer(timeout_s))
        if problem:
            raise UserError(f"On host {self.host}: {problem}")
        result_type = typing.get_type_hints(function)["return"]
        try:
            return TypeAdapter[Answer](result_type).validate_python(result)
        except ValidationError:
            raise UserError(
                f"Host {self.host} answers as another version of hvbench. Install the same on all."
            ) from None

    def _next_answer(self, timeout_s: float) -> str:
        try:
            answer = self._answers.get(timeout=timeout_s)
        except queue.Empty:
            self._process.kill()
            raise UserError(f"Host {self.host} gave no answer within {timeout_s:.0f} s.") from None
        if answer is None:
            self._answers.put(None)  # Later calls must fail too.
            last_words = " ".join(self._other_output[-2:]).strip()
            raise UserError(f"Cannot run hvbench on host {self.host}: {last_words or 'it exited'}")
        return answer

    def _read_answers(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, open(pipe.fileno(), errors="replace", closefd=False) as lines:
            for line in lines:
                _, mark, answer = line.partition(_ANSWER_MARK)
                if mark:
                    self._answers.put(answer)
                else:
                    self._other_output.append(line.strip())
        self._answers.put(None)


def _answer_calls() -> None:
    for request in sys.stdin:
        function_name, arguments = json.loads(request)
        result = None
        problem = None
        try:
            result = pkgutil.resolve_name(function_name)(*arguments)
        except (UserError, OSError) as error:
            problem = explain(error)
        print(_ANSWER_MARK + json.dumps([result, problem], default=dataclasses.asdict), flush=True)


if __name__ == "__main__":
    _answer_calls()
