"""Asking things of a host, through the ssh that horovodrun will use."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
from typing import Any, Self

import psutil

from hvbench.errors import UserError
from hvbench.launch.commands import launch_environment, python_module
from hvbench.terminal import shell_words

# A login script may print too.
ANSWER_MARK = "hvbench-agent: "
_TIMEOUT_S = 60.0
# Importing TensorFlow from a busy network file system can take minutes.
START_TIMEOUT_S = 600


def own_addresses() -> dict[str, str]:
    """The interface of each IPv4 address."""
    by_name = psutil.net_if_addrs().items()
    return {own.address: name for name, all_own in by_name for own in all_own if own.family == socket.AF_INET}


def is_local(host: str) -> bool:
    """As horovodrun decides it."""
    try:
        return socket.gethostbyname(host) in own_addresses()
    except (OSError, UnicodeError):
        return False


def route_to(host: str) -> tuple[str, str] | None:
    """This host's (interface, address) for traffic to another. Nothing is sent."""
    with contextlib.suppress(OSError, UnicodeError, KeyError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return own_addresses()[address := probe.getsockname()[0]], address
    return None


def launch_options(controller: str, slots: dict[str, int], interface: str | None) -> list[str]:
    """horovodrun's, for a rank in every slot."""
    hosts = ",".join(f"{host}:{count}" for host, count in slots.items())
    options = [f"--{controller}", "-np", str(sum(slots.values())), "-H", hosts]
    if remote := [host for host in slots if not is_local(host)]:
        # Left alone, horovodrun takes any interface that all hosts have, and another one next time.
        interface = interface or (route_to(remote[0]) or [None])[0]
        options += ["--network-interfaces", interface] if interface else []
        options += ["--start-timeout", str(START_TIMEOUT_S), "--disable-cache"]
    return options


def on_host(host: str, command: list[str]) -> list[str]:
    options = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "StrictHostKeyChecking=accept-new"]
    return command if is_local(host) else ["ssh", *options, host, shell_words(*command)]


class Agent:
    """Calls the functions of `hvbench.doctor.host_questions` on a host."""

    def __init__(self, host: str) -> None:
        self.host, self._answers, self._said = host, queue.Queue[str | None](), list[str]()
        self._process = subprocess.Popen(
            on_host(host, python_module("hvbench.doctor.host_questions")),
            env=launch_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        with open(self._process.stdout.fileno(), errors="replace", closefd=False) as lines, self._process.stdout:
            for line in lines:
                said, is_answer, answer = line.partition(ANSWER_MARK)
                self._answers.put(answer) if is_answer else self._said.append(said.strip())
        self._answers.put(None)

    def call(self, function: str, *arguments: object, timeout_s: float = _TIMEOUT_S) -> Any:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([function, arguments]).encode() + b"\n")
        try:
            line = self._answers.get(timeout=timeout_s)
        except queue.Empty:
            self._process.kill()
            raise UserError(f"Host {self.host} gave no answer within {timeout_s:.0f} s.") from None
        if line is None:
            self._answers.put(None)
            raise UserError(
                f"Cannot run hvbench on host {self.host}: {' '.join(self._said[-2:]).strip() or 'it exited'}"
            )
        result, problem = json.loads(line)
        if problem:
            raise UserError(f"On host {self.host}: {problem}")
        return result
