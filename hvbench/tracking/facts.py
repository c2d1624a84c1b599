"""What MLflow gets of a run besides its series: parameters, tags and files."""

from pathlib import Path, PurePath
from typing import Any

from hvbench.config.bolt import flat_parameters
from hvbench.config.load import read_document
from hvbench.rundir.layout import RunDirectory, bolt_config, launch_manifest
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run


def parameters(run: Run) -> dict[str, Any]:
    """Those of the first launch, because MLflow lets none change. What a later one changed has its number in front."""
    (number, first), *later = run.launches.items()
    found = first.config | {"ranks": len(first.ranks) or None, "parameters": first.parameters}
    found |= _machine(first.hosts[0])
    for host in first.hosts[1:]:
        found |= {f"{host.name}/{key}": value for key, value in _machine(host).items()}
    if (source := bolt_config(RunDirectory(run.path).launch(number))).is_file():
        found |= dict(flat_parameters(read_document(source)))
    for number, launch in later:
        own = launch.config | {"ranks": len(launch.ranks)}
        found |= {f"launch_{number}/{key}": value for key, value in own.items() if value != found.get(key)}
    return {key: value for key, value in found.items() if value is not None}


def _machine(host: HostFacts) -> dict[str, Any]:
    """By Bolt's names."""
    return {
        "hostname": host.name,
        "load_before_experiment": host.load_average,
        "platform": host.platform.get("system"),
        "platform_version": host.platform.get("version"),
        "platform_release": host.platform.get("release"),
        "architecture": host.platform.get("machine"),
        "processor": host.cpu_name,
        "ram_gb": host.memory_bytes and round(host.memory_bytes / 2**30),
        "num_cores": host.cores,
        "gpus": ", ".join(gpu.name or "unnamed" for gpu in host.gpus) or None,
    }


def tags(run: Run) -> dict[str, str]:
    found = {"run_dir": str(run.path.resolve())}
    if data := run.last.data:
        files = data.splits["train"].files
        found["dataset"] = PurePath(files[0].path).name if files else "synthetic"
    return found


def config_files(run: Run) -> list[Path]:
    folder = RunDirectory(run.path).launch(max(run.launches))
    return [file for file in (bolt_config(folder), launch_manifest(folder)) if file.is_file()]
