"""Can these hosts train together? `hvbench doctor -H` asks each of them, over the ssh that the launcher will use."""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hvbench import units
from hvbench.doctor.check import Check, Outcome
from hvbench.doctor.file_checks import data_check, disk_check, working_directory_check
from hvbench.doctor.host_questions import Resources, read_clock_s, resources
from hvbench.doctor.hosts import Connections, ask_all, differences, for_each_host, refusals
from hvbench.doctor.local_checks import gpu_check, proof_check, require_current_horovod
from hvbench.doctor.network_checks import clock_check, interface_check, link_checks, usable_interfaces
from hvbench.errors import UserError
from hvbench.install.probe import Probed, probe
from hvbench.install.proof import ProofLaunch, prove
from hvbench.install.toolchain import software_versions
from hvbench.launch.commands import horovodrun
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.processes import kill_processes_of_job
from hvbench.launch.ssh import interface_towards, is_local, launch_options
from hvbench.terminal import shell_words

_MUST_MATCH = ("hvbench", "tensorflow", "horovod")
_SHOULD_MATCH = ("python", "numpy", "torch", "nvidia_driver")
_PROBE_TIMEOUT_S = 600.0


class ClusterDoctor:
    def __init__(self, slots: dict[str, int], data: Path | None, interface: str | None) -> None:
        self._slots = slots
        self._data = data.expanduser().absolute() if data else None
        self._interface = interface
        self._connections: Connections = {}
        self._can_launch = True
        self._has_gpu_for_each_rank = False

    @property
    def command(self) -> str:
        """A command that trains on these hosts, through the launcher and with the options that were checked."""
        train = ["hvbench", "train", "transformer-base"]
        if self._data:
            train += ["--data", str(self._data)]
        return shell_words(*horovodrun(self._launch_options(), train))

    def _launch_options(self) -> list[str]:
        return launch_options("gloo", self._slots, self._interface)

    def checks(self) -> Iterator[Check]:
        """Runs the checks one after another. The last ones start ranks, unless an earlier one rules that out."""
        with contextlib.ExitStack() as held:
            self._connections = {host: held.enter_context(HostConnection(host)) for host in self._slots}
            yield from self._logins()
            if not self._connections:
                return
            rank_0_host = next(iter(self._slots))
            yield from self._run(self._versions, is_needed_to_launch=True)
            yield from self._run(lambda: [working_directory_check(self._connections, rank_0_host)])
            yield from self._run(lambda: [data_check(self._connections, self._data)])
            yield from self._run(lambda: [disk_check(self._connections)])
            yield from self._run(self._devices)
            if len(self._connections) > 1:
                yield from self._run(lambda: [clock_check(self._connections)])
                yield from self._run(self._network, is_needed_to_launch=True)
            if self._can_launch:
                yield from self._allreduces()

    def _run(self, step: Callable[[], Iterable[Check]], is_needed_to_launch: bool = False) -> Iterator[Check]:
        """The checks of one step. A host that stops answering is a problem too, and the next step is still tried."""
        try:
            for check in step():
                if is_needed_to_launch and check.outcome == "problem":
                    self._can_launch = False
                yield check
        except UserError as error:
            self._can_launch = False
            yield Check("Hosts", "problem", str(error))

    def _logins(self) -> Iterator[Check]:
        """Names each host on which hvbench does not start, and leaves it out of the later checks."""
        for host, message in refusals(self._connections, read_clock_s).items():
            del self._connections[host]
            self._can_launch = False
            needs = "It needs ssh without a password, and this Python environment at the same path."
            yield Check(f"ssh to {host}", "problem", f"{message.rstrip('.')}. {needs}")
        if self._connections:
            names = [f"{host} (this host)" if is_local(host) else host for host in self._connections]
            yield Check("ssh", "ok", f"hvbench starts on {', '.join(names)}")

    def _versions(self) -> list[Check]:
        faults = []
        for message in refusals(self._connections, require_current_horovod).values():
            faults.append(Check("Horovod", "problem", message))
        versions_by_host = ask_all(self._connections, software_versions)
        for name in (*_MUST_MATCH, *_SHOULD_MATCH):
            found = differences({host: versions.get(name) or "none" for host, versions in versions_by_host.items()})
            if found:
                outcome: Outcome = "problem" if name in _MUST_MATCH else "warning"
                faults.append(Check("Versions", outcome, f"{name} differs: {found}. Install the same on all."))
        if faults:
            return faults
        versions = next(iter(versions_by_host.values()))
        same = ", ".join(f"{name} {versions[name]}" for name in _MUST_MATCH)
        return [Check("Versions", "ok", f"the same on every host: {same}")]

    def _devices(self) -> Iterator[Check]:
        resources_by_host = ask_all(self._connections, resources)
        gpu_kinds_by_host = {}
        for host, found in resources_by_host.items():
            yield _slots_check(host, self._slots[host], found)
            gpu_kinds_by_host[host] = ", ".join(sorted(set(found.gpu_names))) or "none"
        unlike_gpus = differences(gpu_kinds_by_host)
        if unlike_gpus:
            yield Check("GPUs", "warning", f"They differ, and the slowest sets the pace: {unlike_gpus}.")
        yield from self._gpus(resources_by_host)

    def _gpus(self, resources_by_host: dict[str, Resources]) -> Iterator[Check]:
        """Whether TensorFlow can use the GPUs that each host's driver lists."""

        def probe_host(connection: HostConnection) -> Probed:
            return connection.call(probe, timeout_s=_PROBE_TIMEOUT_S)

        with_gpus = {host: self._connections[host] for host, found in resources_by_host.items() if found.gpu_names}
        ready_hosts = set()
        for host, probed in for_each_host(with_gpus, probe_host).items():
            check = gpu_check(resources_by_host[host].gpu_names, probed)
            yield dataclasses.replace(check, name=f"GPUs of {host}")
            if check.outcome != "problem" and probed.gpus >= self._slots[host]:
                ready_hosts.add(host)
        self._has_gpu_for_each_rank = ready_hosts == set(self._slots)

    def _network(self) -> Iterator[Check]:
        remote_hosts = [host for host in self._connections if not is_local(host)]
        if not remote_hosts:
            return
        usable = usable_interfaces(self._connections)
        name = self._interface or interface_towards(remote_hosts[0])
        yield interface_check(name, usable)
        if name in usable:
            self._interface = name
            yield from link_checks(self._connections, usable[name])

    def _allreduces(self) -> Iterator[Check]:
        on_cpus = self._allreduce("Allreduce", "cpu")
        yield on_cpus
        if on_cpus.outcome == "ok" and self._has_gpu_for_each_rank:
            yield self._allreduce("Allreduce on GPUs", "gpu")

    def _allreduce(self, name: str, device: str) -> Check:
        ranks = sum(self._slots.values())
        launch = ProofLaunch(("tensorflow",), ranks=ranks, device=device, cluster_options=self._launch_options())
        token = secrets.token_hex()
        try:
            (proof,) = prove(launch, token=token)
        finally:
            with contextlib.suppress(UserError):
                ask_all(self._connections, kill_processes_of_job, token)
        if proof.failure and device == "cpu":
            # Between hosts the cause is seldom the build, which is what the proof's advice is about.
            return Check(name, "problem", proof.failure)
        return dataclasses.replace(proof_check(proof), name=name)


def _slots_check(host: str, slots: int, found: Resources) -> Check:
    """Whether the host has a GPU for each of its ranks or, if it has no GPUs, a core."""
    name = f"Slots of {host}"
    ranks = units.counted(slots, "rank")
    gpus = len(found.gpu_names)
    if gpus and slots > gpus:
        return Check(name, "problem", f"{ranks}, but {units.counted(gpus, 'GPU')}. Give {host}:{gpus}.")
    if gpus:
        return Check(name, "ok", f"{ranks} on {units.counted(gpus, 'GPU')}")

    cores = "core" if found.cores == 1 else "cores"
    detail = f"{ranks} on {units.figure(found.cores)} {cores}, and no GPU"
    if slots > found.cores:
        return Check(name, "warning", f"{detail}. They would take turns: give {host}:{max(1, int(found.cores))}.")
    return Check(name, "ok", detail)
