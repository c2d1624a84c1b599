"""Deep MNIST against its peers, with the exact update: on one host, and on two at 1 Gbit/s."""

from dataclasses import replace

from benchmarks.common import judged
from benchmarks.speed import needs
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.programs import Peer, Workload
from benchmarks.speed.races import DIGITS_PACE, Races, Standing, peers_section
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Outcome, at_least
from hvbench import units
from hvbench.host.hardware import bfloat16_is_fast, cpu_flags

_LINK_MBIT = 1000
_MOST_BYTES = 750_000_000
# DDP on one host is the closest rival, so that ratio needs the narrowest interval.
_CLOSE_RACE = replace(DIGITS_PACE, seconds=48)
_TIMES_DDP = {
    "float32": "Deep MNIST on one host in float32, times PyTorch DDP: at least 1.4",
    "bfloat16": "On one host with both in bfloat16, where the CPU has it: at least 1.4",
}
_MEMORY = "Deep MNIST's peak memory a rank: at most 750 MB"
_TIMES_HOROVOD = "Deep MNIST on one host in float32, times plain Horovod: at least 1.3"
_TIMES_DDP_ON_LINK = {
    "float32": "Deep MNIST on two hosts at 1 Gbit/s in float32, times PyTorch DDP: at least 2",
    "bfloat16": "On two hosts with both in bfloat16, where the CPU has it: at least 2",
}


def _precisions() -> list[str]:
    return ["float32", "bfloat16"] if bfloat16_is_fast(cpu_flags()) else ["float32"]


def _standings(
    store: Store, workload: Workload, precision: str, peers: list[Peer], link_mbit: int | None = None
) -> dict[Peer, Standing]:
    workload.prepare()
    standings = {}
    with Races(store, precision, lambda run: workload.hvbench(run, {"precision": precision}, link_mbit)) as races:
        for peer in peers:
            pace = _CLOSE_RACE if peer.engine == "ddp" and link_mbit is None else DIGITS_PACE
            standings[peer] = races.against(peer.name, lambda _, peer=peer: workload.peer(peer, link_mbit), pace)
    return standings


def _on_one_host(store: Store, options: Options) -> Findings:
    outcomes = {}
    everyone = {}
    for precision in _precisions():
        peers = [Peer("ddp", precision)]
        if precision == "float32":
            peers += [Peer("plain_horovod"), Peer("multi_worker")]
        standings = _standings(store, options.digits, precision, peers)
        outcomes[_TIMES_DDP[precision]] = at_least(standings[Peer("ddp", precision)].ratio, 1.4)
        everyone |= standings
    peak_bytes = max(standing.peak_bytes for standing in everyone.values())
    outcomes[_MEMORY] = Outcome(units.size(peak_bytes), judged(peak_bytes <= _MOST_BYTES))
    outcomes[_TIMES_HOROVOD] = at_least(everyone[Peer("plain_horovod")].ratio, 1.3)
    title = "Deep MNIST on one host, 50 images a rank, in the baseline's precision"
    return Findings(peers_section(title, "images", everyone), outcomes)


def _on_two_hosts(store: Store, options: Options) -> Findings:
    outcomes = {}
    everyone = {}
    for precision in _precisions():
        standings = _standings(store, options.digits, precision, [Peer("ddp", precision)], _LINK_MBIT)
        outcomes[_TIMES_DDP_ON_LINK[precision]] = at_least(standings[Peer("ddp", precision)].ratio, 2)
        everyone |= standings
    return Findings(peers_section("Deep MNIST on two hosts at 1 Gbit/s", "images", everyone), outcomes)


def _conditions(options: Options) -> str:
    return options.digits.data_in_words


ONE_HOST = Part("mnist", (*_TIMES_DDP.values(), _MEMORY, _TIMES_HOROVOD), _on_one_host, _conditions, needs.pytorch)
TWO_HOSTS = Part("mnist-link", tuple(_TIMES_DDP_ON_LINK.values()), _on_two_hosts, _conditions, needs.pytorch_and_lab)
