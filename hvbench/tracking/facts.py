"""What MLflow gets of a run besides its metrics: parameters, tags and files."""

from pathlib import Path, PurePath

from hvbench.config.bolt import flat_parameters
from hvbench.config.load import read_document
from hvbench.rundir.layout import RunDirectory, bolt_config, launch_manifest
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run


def parameters(run: Run) -> dict[str, object]:
    """The first launch's settings and machines.

    MLflow lets no parameter change, so what a later launch changed has that launch's number in front.
    """
    first_number, *later_numbers = run.launches
    first = run.launches[first_number]
    found = first.config | {"ranks": len(first.ranks) or None, "parameters": first.parameters}
    found |= _machine_parameters(first.hosts[0])
    for host in first.hosts[1:]:
        found |= {f"{host.name}/{key}": value for key, value in _machine_parameters(host).items()}

    bolt_file = bolt_config(RunDirectory(run.path).launch(first_number))
    if bolt_file.is_file():
        found |= dict(flat_parameters(read_document(bolt_file)))

    for number in later_numbers:
        launch = run.launches[number]
        settings = launch.config | {"ranks": len(launch.ranks)}
        found |= {f"launch_{number}/{key}": value for key, value in settings.items() if value != found.get(key)}
    return {key: value for key, value in found.items() if value is not None}


def _machine_parameters(host: HostFacts) -> dict[str, object]:
    """A host's hardware and system, under the names that Bolt gives them."""
    return {
        "hostname": host.name,
        "load_before_experiment": host.load_average,
        "platform": host.platform.get("system"),
        "platform_version": host.platform.get("version"),
        "platform_release": host.platform.get("release"),
        "architecture": host.platform.get("machine"),
        "processor": host.cpu_name,
        "ram_gb": None if host.memory_bytes is None else round(host.memory_bytes / 2**30),
        "num_cores": host.cores,
        "gpus": ", ".join(gpu.name or "unnamed" for gpu in host.gpus) or None,
    }


def tags(run: Run) -> dict[str, str]:
    found = {"run_dir": str(run.path.resolve())}
    if run.last.data:
        files = run.last.data.splits["train"].files
        found["dataset"] = PurePath(files[0].path).name if files else "synthetic"
    return found


def config_files(run: Run) -> list[Path]:
    folder = RunDirectory(run.path).launch(max(run.launches))
    return [file for file in (bolt_config(folder), launch_manifest(folder)) if file.is_file()]
