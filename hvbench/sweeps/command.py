"""The hosts and the launcher's command of one run."""

from pathlib import Path

from hvbench.config.load import assignments, inherited_rate, load_config
from hvbench.config.sweep import SweepConfig
from hvbench.launch.commands import horovodrun
from hvbench.launch.ssh import launch_options
from hvbench.rundir.sweep import PlannedRun, Point
from hvbench.rundir.tables import MAX_WARMUP_STEPS
from hvbench.units import host_slots

PROFILED_STEPS = 5


def hosts_for(point: Point, hosts: str | None, allocation: list[str] | None = None) -> list[str]:
    """The hosts that a point runs on, rank 0's first. `hosts` is the text of -H, `allocation` a Slurm job's nodes."""
    names = allocation or list(host_slots(point.hosts or hosts or "localhost"))
    first = point.first_host or 0
    rotated = names[first:] + names[:first]
    return rotated[: len(point.slots)]


def command_of(run: PlannedRun, config: SweepConfig, hosts: list[str], folder: Path, resume: bool = False) -> list[str]:
    """The command that starts the run's ranks on these hosts, and records into `folder`."""
    point = run.point
    settings = point.settings
    if not point.chooses_rate:
        settings = settings | inherited_rate(point.workload, settings)
    if point.settled_device:
        settings = settings | {"device": point.settled_device}
    workload = load_config(point.workload, settings)
    if run.repeat is None:
        steps = min(workload.steps, MAX_WARMUP_STEPS + PROFILED_STEPS)
        settings = settings | {"steps": steps, "profile_steps": PROFILED_STEPS, "benchmark": True}
    arguments = [point.workload, "--run-dir", str(folder), *assignments(settings)]

    if point.engine == "horovod":
        controller = config.controller
        module = ["hvbench", "train", *arguments]
        if resume:
            module.append("--resume")
    else:
        controller = "gloo"
        module = ["hvbench.baselines", point.engine, *arguments]
        if workload.is_text and point.engine != "plain_horovod":
            module.append("--our-batches")
        if point.link_bits_per_s:
            module += ["--link", f"{point.link_bits_per_s:.0f}bit"]
    slots = dict(zip(hosts, point.slots, strict=True))
    return horovodrun(launch_options(controller, slots, config.interface), module)
