"""Can these hosts train together? `hvbench doctor -H` asks each of them, over the ssh that horovodrun will use."""

import contextlib
import dataclasses
import os
import secrets
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.doctor.host_questions import RUN_TOKEN_VARIABLE
from hvbench.doctor.local_checks import Check, Outcome, gpu_check, proof_check
from hvbench.errors import UserError
from hvbench.install.probe import Probed
from hvbench.install.proof import Launch, prove
from hvbench.launch.ssh import Agent, is_local, launch_options, route_to
from hvbench.terminal import shell_words

_MUST_MATCH, _SHOULD_MATCH = ("hvbench", "tensorflow", "horovod"), ("python", "numpy", "torch", "nvidia_driver")
_LOW_DISK_BYTES, _NO_DISK_BYTES = 5e9, 1e8
_LARGE_OFFSET_S, _CLOCK_READINGS = 1.0, 10
_SENDING_S, _SLOW_LINK_SHARE = 2.0, 0.7
_PROBE_TIMEOUT_S, _AT_ONCE = 600.0, 32


class ClusterDoctor:
    def __init__(self, slots: dict[str, int], data: Path | None, interface: str | None) -> None:
        self._slots, self._data, self._interface = slots, data and data.expanduser().absolute(), interface
        self._agents: dict[str, Agent] = {}
        self._has_gpu_for_each_rank = False

    @property
    def command(self) -> str:
        data = ["--data", self._data] if self._data else []
        options = launch_options("gloo", self._slots, self._interface)
        return shell_words("horovodrun", *options, "hvbench", "train", "transformer-base", *data)

    def checks(self) -> Iterator[Check]:
        with contextlib.ExitStack() as stack:
            self._agents = {host: stack.enter_context(Agent(host)) for host in self._slots}
            yield from self._logins()
            can_launch = len(self._agents) == len(self._slots)
            steps = (self._versions, self._folder, self._data_files, self._disks, self._devices, self._clocks)
            for step in (*steps, self._network) if self._agents else ():
                try:
                    for check in step():
                        can_launch &= check.outcome != "problem" or step not in (self._versions, self._network)
                        yield check
                except UserError as error:
                    can_launch = False
                    yield Check("Hosts", "problem", str(error))
            if can_launch:
                yield from self._allreduces()

    def _each(self, ask: Callable[[Agent], Any]) -> dict[str, Any]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return dict(zip(self._agents, pool.map(ask, self._agents.values()), strict=True))

    def _ask(self, function: str, *arguments: object) -> dict[str, Any]:
        return self._each(lambda agent: agent.call(function, *arguments))

    def _refusals(self, function: str) -> dict[str, str]:
        def refusal(agent: Agent) -> str | None:
            try:
                agent.call(function)
            except UserError as error:
                return str(error)
            return None

        return {host: said for host, said in self._each(refusal).items() if said}

    def _logins(self) -> Iterator[Check]:
        for host, said in self._refusals("time").items():
            del self._agents[host]
            needs = "It needs ssh without a password, and this Python environment at the same path."
            yield Check(f"ssh to {host}", "problem", f"{said.rstrip('.')}. {needs}")
        if self._agents:
            names = (host + " (this host)" * is_local(host) for host in self._agents)
            yield Check("ssh", "ok", f"hvbench starts on {', '.join(names)}")

    def _versions(self) -> Iterator[Check]:
        faults = [Check("Horovod", "problem", said) for said in self._refusals("require_current_horovod").values()]
        versions = self._ask("software_versions")
        for name in (*_MUST_MATCH, *_SHOULD_MATCH):
            if len(hosts := _hosts_by_value({host: own.get(name) or "none" for host, own in versions.items()})) > 1:
                found = "; ".join(f"{version} on {names}" for version, names in hosts.items())
                outcome: Outcome = "problem" if name in _MUST_MATCH else "warning"
                faults.append(Check("Versions", outcome, f"{name} differs: {found}. Install the same on all."))
        first = next(iter(versions.values()))
        same = ", ".join(f"{name} {first[name]}" for name in _MUST_MATCH)
        yield from faults or [Check("Versions", "ok", f"the same on every host: {same}")]

    def _folder(self) -> Iterator[Check]:
        here, name = Path.cwd(), "Working directory"
        folders, first = self._ask("folder", str(here)), next(iter(self._slots))
        if missing := [host for host, own in folders.items() if not own["exists"]]:
            effect = "Ranks there would start in the home directory: make it, or give every path in full."
            yield Check(name, "problem", f"{here} does not exist on {', '.join(missing)}. {effect}")
        elif shell_words(here) != str(here):
            effect = "horovodrun does not quote it for other hosts. Start from another folder."
            yield Check(name, "problem" if not all(map(is_local, self._slots)) else "warning", f"{here}: {effect}")
        elif first in folders and not folders[first]["writable"]:
            yield Check(name, "warning", f"{here} cannot be written on {first}, where rank 0 records. Give --run-dir.")
        else:
            yield Check(name, "ok", f"{here} exists on every host{self._sharing(here)}")

    def _sharing(self, folder: Path) -> str:
        if len(self._agents) == 1 or not os.access(folder, os.W_OK):
            return ""
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".hvbench-doctor-") as mark:
            apart = [host for host, seen in self._ask("file_sizes", mark.name).items() if seen is None]
        return f"; not shared with {', '.join(apart)}, so a run stays on rank 0's host" if apart else " and is shared"

    def _data_files(self) -> Iterator[Check]:
        if self._data is None:
            yield Check("Data", "warning", "not checked. Give --data PATH.")
            return
        listings = self._ask("file_sizes", str(self._data))
        if missing := [host for host, sizes in listings.items() if not sizes]:
            yield Check("Data", "problem", f"{self._data} is missing or empty on {', '.join(missing)}. Copy it there.")
            return
        for file in sorted({file for sizes in listings.values() for file in sizes}):
            if len(hosts := _hosts_by_value({host: sizes.get(file) for host, sizes in listings.items()})) > 1:
                found = (f"{'missing' if n is None else f'{n:,} bytes'} on {names}" for n, names in hosts.items())
                yield Check("Data", "problem", f"{self._data / file} differs: {'; '.join(found)}. Copy it again.")
                return
        sizes = next(iter(listings.values()))
        amount = f"{units.counted(len(sizes), 'file')}, {units.size(sum(sizes.values()))}"
        yield Check("Data", "ok", f"{amount}, with the same names and sizes on every host")

    def _disks(self) -> Iterator[Check]:
        free = {host: own["free_bytes"] for host, own in self._ask("folder", str(Path.cwd())).items()}
        least, detail = min(free.values()), ", ".join(f"{units.size(n)} on {host}" for host, n in free.items())
        if least >= _LOW_DISK_BYTES:
            yield Check("Free disk", "ok", detail)
        else:
            advice = "Checkpoints and records may not fit: free some, or give --run-dir."
            yield Check("Free disk", "problem" if least < _NO_DISK_BYTES else "warning", f"{detail}. {advice}")

    def _devices(self) -> Iterator[Check]:
        resources = self._ask("resources")
        for host, own in resources.items():
            name, slots, gpus = f"Slots of {host}", self._slots[host], own["gpus"]
            ranks = units.counted(slots, "rank")
            if not gpus:
                found = f"{ranks} on {units.figure(own['cores'])} core{'s' * (own['cores'] != 1)}, and no GPU"
                advice = f". They would take turns: give {host}:{max(1, int(own['cores']))}."
                yield Check(name, "warning", found + advice) if slots > own["cores"] else Check(name, "ok", found)
            elif slots > len(gpus):
                found = f"{ranks}, but {units.counted(len(gpus), 'GPU')}"
                yield Check(name, "problem", f"{found}. Give {host}:{len(gpus)}.")
            else:
                yield Check(name, "ok", f"{ranks} on {units.counted(len(gpus), 'GPU')}")
        if len(kinds := _hosts_by_value({h: ", ".join(sorted(set(r["gpus"]))) for h, r in resources.items()})) > 1:
            found = "; ".join(f"{kind or 'none'} on {names}" for kind, names in kinds.items())
            yield Check("GPUs", "warning", f"They differ, and the slowest sets the pace: {found}.")
        yield from self._gpus({host: found["gpus"] for host, found in resources.items()})

    def _gpus(self, names_by_host: dict[str, list[str]]) -> Iterator[Check]:
        """Whether TensorFlow can use the GPUs that each host's driver lists."""

        def probe_if_it_has_gpus(agent: Agent) -> Probed | None:
            return agent.call("probe", timeout_s=_PROBE_TIMEOUT_S) if names_by_host[agent.host] else None

        ready_hosts = set()
        for host, probed in self._each(probe_if_it_has_gpus).items():
            if probed is None:
                continue
            check = gpu_check(names_by_host[host], probed)
            yield Check(f"GPUs of {host}", check.outcome, check.detail)
            if check.outcome != "problem" and probed["gpus"] >= self._slots[host]:
                ready_hosts.add(host)
        self._has_gpu_for_each_rank = ready_hosts == set(self._slots)

    def _clocks(self) -> Iterator[Check]:
        (first, (base_s, base_error_s)), *others = ((host, _clock(agent)) for host, agent in self._agents.items())
        if not others:
            return
        found = (
            f"{h} {1000 * (s - base_s):+,.1f} ± {1000 * (error_s + base_error_s):.1f} ms" for h, (s, error_s) in others
        )
        detail = f"against {first}: {', '.join(found)}"
        if all(abs(offset_s - base_s) - error_s - base_error_s < _LARGE_OFFSET_S for _, (offset_s, error_s) in others):
            yield Check("Clocks", "ok", detail)
        else:
            advice = "hvbench corrects its own records, but other logs will not line up. Run NTP or chrony."
            yield Check("Clocks", "warning", f"{detail}. {advice}")

    def _network(self) -> Iterator[Check]:
        if not (remote := [host for host in self._agents if not is_local(host)]) or len(self._agents) == 1:
            return
        addresses = {host: {name: ip for ip, name in own.items()} for host, own in self._ask("own_addresses").items()}
        common = set.intersection(*map(set, addresses.values()))
        # Loopback and container bridges have the same address everywhere.
        usable = sorted(name for name in common if len({own[name] for own in addresses.values()}) == len(addresses))
        name = self._interface or (route_to(remote[0]) or ["the route"])[0]
        if name not in usable:
            advice = f"Try --interface {' or '.join(usable)}." if usable else "Gloo needs one name on all hosts."
            yield Check("Interface", "problem", f"{name} has no address of its own on every host. {advice}")
            return
        self._interface, others = name, [other for other in usable if other != name]
        where = ", ".join(f"{own[name]} on {host}" for host, own in addresses.items())
        yield Check("Interface", "ok", f"{name}: {where}" + f". --interface tries {', '.join(others)}" * bool(others))
        yield from self._rates({host: own[name] for host, own in addresses.items()})

    def _rates(self, addresses: dict[str, str]) -> Iterator[Check]:
        """Around the ring, as an allreduce sends."""
        rates, hosts = {}, list(addresses)
        for sender, receiver in zip(hosts, hosts[1:] + hosts[:1], strict=True):
            name = f"Link from {sender} to {receiver}"
            try:
                rates[name] = _rate(self._agents[sender], self._agents[receiver], addresses[receiver])
                yield Check(name, "ok", f"{units.bit_rate(rates[name])} in one TCP stream")
            except UserError as error:
                yield Check(name, "problem", f"{error} Ranks connect on any port: open the firewall between the hosts.")
        usual = statistics.median_high(rates.values()) if rates else 0
        for name, rate in ((name, rate) for name, rate in rates.items() if rate < _SLOW_LINK_SHARE * usual):
            yield Check(name, "warning", f"{units.percent(rate / usual)} of the usual rate. The slowest sets the pace.")

    def _allreduces(self) -> Iterator[Check]:
        on_cpus = self._allreduce("Allreduce", "cpu")
        yield on_cpus
        if on_cpus.outcome == "ok" and self._has_gpu_for_each_rank:
            yield self._allreduce("Allreduce on GPUs", "gpu")

    def _allreduce(self, name: str, device: str) -> Check:
        token = secrets.token_hex()
        options = launch_options("gloo", self._slots, self._interface)
        launch = Launch(("tensorflow",), ranks=sum(self._slots.values()), device=device, cluster_options=options)
        try:
            proof = prove(launch, {RUN_TOKEN_VARIABLE: token})[0]
        finally:
            with contextlib.suppress(UserError):
                self._ask("end_processes", token)
        if proof.failure and device == "cpu":
            # Between hosts the cause is seldom the build, which is what the proof's advice is about.
            return Check(name, "problem", proof.failure)
        return dataclasses.replace(proof_check(proof), name=name)


def _hosts_by_value(values: dict[str, Any]) -> dict[Any, str]:
    hosts = defaultdict(list)
    for host, value in values.items():
        hosts[value].append(host)
    return {value: ", ".join(names) for value, names in hosts.items()}


def _clock(agent: Agent) -> tuple[float, float]:
    """(its offset from ours, the most that this is wrong), from the quickest of several round trips."""
    trips = [(time.time(), agent.call("time"), time.time()) for _ in range(_CLOCK_READINGS)]
    sent_s, theirs_s, back_s = min(trips, key=lambda trip: trip[2] - trip[0])
    return theirs_s - (sent_s + back_s) / 2, (back_s - sent_s) / 2


def _rate(sender: Agent, receiver: Agent, address: str) -> float:
    port = receiver.call("listen", address)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(receiver.call, "receive", _SENDING_S)
        sender.call("send", address, port)
        return received.result()
