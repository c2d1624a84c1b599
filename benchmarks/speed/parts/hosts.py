"""The exchanges and DDP over 1, 2 and 4 hosts of the lab. This part runs an ordinary sweep, and reads its report."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json, markdown_table
from benchmarks.large_corpus import HVBENCH
from benchmarks.speed import mkl, needs
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Estimate
from hvbench.host.hardware import usable_cores

SWEEP = Path(__file__).parents[1] / "hosts.toml"
_HOSTS = 4


@dataclass(frozen=True)
class _Point:
    method: str
    hosts: int
    images_per_s: Estimate
    speed_up: Estimate | None
    """Over the same method on one host."""
    gain: Estimate | None
    """The share of the vanilla exchange's time that it saves."""
    lacks_cores: bool


def _estimate(row: dict, name: str) -> Estimate | None:
    figures = [row.get(key) for key in (name, f"{name}_low", f"{name}_high")]
    return None if None in figures else Estimate(*figures)


def _method(series: dict, matrix: str) -> str:
    if series["engine"] == "ddp":
        return "PyTorch DDP"
    if series["exchange"] is None:
        return f"hvbench, {matrix}"
    return f"hvbench, {matrix}, {series['exchange'].replace('_', '-')}"


def _points(report: dict) -> list[_Point]:
    by_id = {point["id"]: point for point in report["points"]}
    points = []
    for study in report["studies"]:
        for series in study["series"]:
            for scaled in series["points"]:
                point = by_id[scaled["point"]]
                method = _method(series, point["study"])
                speed = _estimate(point, "speed")
                speed_up = _estimate(scaled, "speedup") if scaled["ranks"] > 1 else None
                gain = _estimate(scaled, "gain")
                points.append(_Point(method, scaled["ranks"], speed, speed_up, gain, point["fewer_cores_than_ranks"]))
    return points


def _sweep(store: Store, options: Options) -> list[_Point]:
    folder = store.folder / "sweep"
    if folder.exists():
        arguments = [folder, "--retry"]
    else:
        arguments = [SWEEP, "--run-dir", folder, *(["--data", options.mnist] if options.mnist else [])]
    lab = [*HVBENCH, "lab", "--hosts", str(_HOSTS), "--share-cores", "--"]
    command = [*lab, *HVBENCH, "sweep", *arguments]
    environment = os.environ | mkl.full_speed_variables()
    if subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=False).returncode:
        raise SystemExit(f"The sweep in {folder} did not finish. The same command goes on with it.")
    return _points(hvbench_json("report", folder))


def _limit_of_the_cores(points: list[_Point]) -> str:
    cores = usable_cores()
    shared = f"All hosts share this machine's {cores:g} cores, which also do the work of their network."
    crowded = [point.hosts for point in points if point.lacks_cores]
    if not crowded:
        return shared
    hosts = max(crowded)
    return (
        f"{shared} At the points with a †, the ranks take turns on them. So {hosts} hosts could be at most {cores:g} "
        f"times as fast as one, on any link, and their compute takes up to {hosts / cores:g} times as long as on real "
        "hosts. Those points do not show how training scales, and they understate the link's share of a step."
    )


def _measure(store: Store, options: Options) -> Findings:
    points = store.kept("sweep", list[_Point], lambda: _sweep(store, options))
    rows = [
        [
            point.method,
            f"{point.hosts} †" if point.lacks_cores else point.hosts,
            f"{point.images_per_s:,.0f}",
            f"{point.speed_up}" if point.speed_up else "",
            f"{point.gain:.0%}" if point.gain else "",
        ]
        for point in points
    ]
    table = markdown_table(["Method", "Hosts", "Images/s", "Times one host", "Time saved against vanilla"], rows)
    introduction = (
        "Deep MNIST in float32 at 1 Gbit/s, with one rank of one thread and 50 images on each host. "
        "The runs of a sweep follow each other, so the intervals are over its repeats."
    )
    return Findings(f"## On 1, 2 and 4 hosts\n\n{introduction}\n\n{table}\n\n{_limit_of_the_cores(points)}")


PART = Part("hosts", (), _measure, lambda options: options.digits.data_in_words, needs.pytorch_and_lab)
