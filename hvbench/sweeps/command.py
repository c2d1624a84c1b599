"""The hosts and the launcher's command of one run."""

from pathlib import Path

from hvbench.config.load import assignments, inherited_rate, load_config
from hvbench.config.sweep import SweepConfig
from hvbench.launch import placeholders
from hvbench.launch.commands import horovodrun, python_module
from hvbench.launch.ssh import launch_options
from hvbench.launch.user_command import CommandJob
from hvbench.rundir.sweep import PlannedRun, Point, PointCommand
from hvbench.rundir.tables import MAX_WARMUP_STEPS
from hvbench.units import host_slots

PROFILED_STEPS = 5
# `monitor` takes no more.
_LONGEST_STALL_S = 1e7


def hosts_for(point: Point, hosts: str | None, allocation: list[str] | None = None) -> list[str]:
    """The hosts that a point runs on, rank 0's first. `hosts` is the text of -H, `allocation` a Slurm job's nodes."""
    names = allocation or list(host_slots(point.hosts or hosts or "localhost"))
    first = point.first_host or 0
    rotated = names[first:] + names[:first]
    return rotated[: len(point.slots)]


def command_of(run: PlannedRun, config: SweepConfig, hosts: list[str], folder: Path, resume: bool = False) -> list[str]:
    """The command that starts the run's ranks on these hosts, and records into `folder`."""
    point = run.point
    slots = dict(zip(hosts, point.slots, strict=True))
    if point.command:
        return _monitored(point, point.command, config, slots, folder)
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
    return horovodrun(launch_options(controller, slots, config.interface), module)


def _monitored(
    point: Point, command: PointCommand, config: SweepConfig, slots: dict[str, int], folder: Path
) -> list[str]:
    """`monitor` around the launcher of a user's command. The run is then recorded on this host, whichever it uses."""
    of_the_point = {"batch": command.batch_on(point.ranks), "steps": command.steps_on(point.ranks), "run": folder.name}
    job = CommandJob(
        command=placeholders.partly_filled(
            command.text, point.varied | of_the_point | placeholders.values_of_the_layout(slots)
        ),
        start=command.start,
        ranks_by_host=slots,
        folder=command.folder,
        interface=config.interface,
        hides_gpus="cpu" in (point.device, point.settled_device),
    )
    options = ["--run-dir", folder, f"--stall={min(config.stall_s, _LONGEST_STALL_S):g}", "--end-on=hang"]
    return python_module("hvbench", "monitor", *options, "--", *job.launcher())
