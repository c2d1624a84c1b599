"""The horovodrun command of one run."""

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
    names, first = allocation or list(host_slots(point.hosts or hosts or "localhost")), point.first_host or 0
    return (names[first:] + names[:first])[: len(point.slots)]


def command_of(run: PlannedRun, config: SweepConfig, hosts: list[str], folder: Path, resume: bool = False) -> list[str]:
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
        module = ["hvbench", "train", *arguments, *["--resume"] * resume]
    else:
        module = ["hvbench.baselines", point.engine, *arguments]
        module += ["--our-batches"] * (workload.is_text and point.engine != "plain_horovod")
        module += ["--link", f"{point.link_bits_per_s:.0f}bit"] if point.link_bits_per_s else []
    controller = config.controller if point.engine == "horovod" else "gloo"
    return horovodrun(launch_options(controller, dict(zip(hosts, point.slots, strict=True)), config.interface), module)
