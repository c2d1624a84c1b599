"""The lab's switch and links, with their caps, loss and delay."""

import subprocess

from hvbench.errors import UserError
from hvbench.lab import delay_line
from hvbench.lab.cluster import FILES, Lab, cap_link, must_run, program
from hvbench.launch.commands import python_module

_LOSS_STEPS = 1_000_000


def address(number: int) -> str:
    return f"10.99.0.{number + 1}"


def build_network(lab: Lab) -> None:
    _ip("netns add switch")
    _ip("-n switch link add bridge up type bridge")
    for number, name in enumerate(lab.names):
        _ip(f"netns add {name}")
        _ip(f"-n switch link add port-{name} up type veth peer name eth0 netns {name}")
        _ip(f"-n {name} address add {address(number)}/24 dev eth0")
        _ip(f"-n {name} link set lo up")
        _ip(f"-n {name} link set eth0 up")
        if lab.cap_of(name):
            cap_link(name, lab.cap_of(name))
        if lab.delay_s and name in lab.slow_names:
            # The delay line takes the frames from the port to this pair, whose other end is on the bridge.
            _ip(f"-n switch link add delayed-{name} up master bridge type veth peer name line-{name}")
            _ip(f"-n switch link set line-{name} up")
        else:
            _ip(f"-n switch link set port-{name} master bridge")
    if lab.delay_s:
        _start_delay_line(lab)
    if lab.loss_share:
        _drop_packets(lab)


def _ip(line: str) -> None:
    must_run(program("ip"), *line.split())


def _in_the_switch(*command: str) -> list[str]:
    return [program("nsenter"), "--net=/run/netns/switch", *command]


def _start_delay_line(lab: Lab) -> None:
    # Where all links are slow, a packet crosses two of them.
    delay_s = lab.delay_s if lab.slow_host else lab.delay_s / 2
    pairs = [f"port-{name},line-{name}" for name in lab.slow_names]
    line = subprocess.Popen(
        _in_the_switch(*python_module(delay_line.__name__, delay_s, *pairs)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    said = ""
    for text in line.stdout or ():
        said = text.strip()
        if said == delay_line.READY:
            return
    raise UserError(f"The lab cannot delay packets ({said}). That needs packet sockets, and the capability NET_RAW.")


def _drop_packets(lab: Lab) -> None:
    """Drops packets in the switch. A sender would be told of a drop on its own host, and would not see it as a loss."""
    matches = ["ether type ip"]
    if lab.slow_host:
        slow_address = address(lab.names.index(lab.slow_host))
        matches = [f"ip saddr {slow_address}", f"ip daddr {slow_address}"]
    by_chance = f"numgen random mod {_LOSS_STEPS} < {round(lab.loss_share * _LOSS_STEPS)} drop"
    lines = ["add table bridge lab", "add chain bridge lab loss { type filter hook forward priority 0; }"]
    lines += [f"add rule bridge lab loss {match} {by_chance}" for match in matches]
    rules = FILES / "loss.nft"
    rules.write_text("\n".join(lines) + "\n")
    must_run(*_in_the_switch(program("nft"), "--file", str(rules)))
