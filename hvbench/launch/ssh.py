"""Reaching other hosts as horovodrun does: which hosts need ssh, and over which interface their ranks talk."""

import socket

import psutil

from hvbench.terminal import shell_words

# Importing TensorFlow from a busy network file system can take minutes.
START_TIMEOUT_S = 600
_SSH_OPTIONS = ("-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "StrictHostKeyChecking=accept-new")
_DISCARD_PORT = 9


def interface_by_address() -> dict[str, str]:
    """This host's IPv4 addresses, each with the name of its interface."""
    interfaces = {}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == socket.AF_INET:
                interfaces[entry.address] = name
    return interfaces


def is_local(host: str) -> bool:
    """Whether the name is that of this host, so that horovodrun starts its ranks without ssh."""
    try:
        return socket.gethostbyname(host) in interface_by_address()
    except (OSError, UnicodeError):
        return False


def interface_towards(host: str) -> str | None:
    """The interface through which this host's traffic to another would leave, or None if there is no route."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as unused_socket:
            unused_socket.connect((host, _DISCARD_PORT))  # For UDP, this sends nothing.
            address = unused_socket.getsockname()[0]
    except (OSError, UnicodeError):
        return None
    return interface_by_address().get(address)


def launch_options(controller: str, slots: dict[str, int], interface: str | None) -> list[str]:
    """horovodrun's options for a job with a rank in every slot of these hosts."""
    hosts = ",".join(f"{host}:{count}" for host, count in slots.items())
    options = [f"--{controller}", "-np", str(sum(slots.values())), "-H", hosts]
    remote_hosts = [host for host in slots if not is_local(host)]
    if not remote_hosts:
        return options
    # Left alone, horovodrun takes any interface that all hosts have, and another one next time.
    interface = interface or interface_towards(remote_hosts[0])
    if interface:
        options += ["--network-interfaces", interface]
    return [*options, "--start-timeout", str(START_TIMEOUT_S), "--disable-cache"]


def on_host(host: str, command: list[str]) -> list[str]:
    """The command that runs `command` on a host: through ssh, unless it is this host."""
    if is_local(host):
        return command
    return ["ssh", *_SSH_OPTIONS, host, shell_words(*command)]
