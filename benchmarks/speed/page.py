"""The results as Markdown, and whether each target is met."""

import platform
from dataclasses import dataclass, field

from benchmarks.common import judged, markdown_table
from hvbench import units
from hvbench.host.hardware import cpu_name, usable_cores
from hvbench.install.toolchain import package_version

_PEER_NAMES = {"horovod": "Plain Horovod + Keras", "multi_worker": "MultiWorkerMirroredStrategy", "ddp": "PyTorch DDP"}


def _ratio(result: dict, factor: float = 1.0, form: str = ".2f") -> str:
    return "{:{form}} ({:{form}} to {:{form}})".format(
        *(factor * result[k] for k in ("ratio", "low", "high")), form=form
    )


@dataclass
class Page:
    sections: list[str] = field(default_factory=list)
    targets: list[tuple[str, str, str]] = field(default_factory=list)
    """(what, as measured, whether it is met; empty if it was not measured)"""

    def at_least(self, what: str, result: dict | None, least: float, factor: float = 1.0) -> None:
        target = f"{what}: at least {least:g}"
        if result is None:
            self.targets.append((target, "not measured", ""))
            return
        met = judged(factor * result["ratio"] >= least, factor * result["low"] >= least)
        self.targets.append((target, _ratio(result, factor), met))

    def add_peers(self, title: str, unit: str, results: dict[str, dict]) -> None:
        rows, ceiling = [], ""
        for key, result in results.items():
            name, *options = key.split("+")
            if name == "matmul":
                ceiling = (
                    f"\n\nMatrix products alone reach {result['speeds'][1] / 1e9:.0f} GFLOP/s in this precision, "
                    f"and hvbench {_ratio(result, result['flops_per_work'])} of that."
                )
            else:
                label = ", ".join([_PEER_NAMES[name], *(option.replace("_", " ") for option in options)])
                (ours, theirs), peaks = result["speeds"], map(units.size, reversed(result["peak_bytes"]))
                rows.append([label, f"{theirs:,.0f}", f"{ours:,.0f}", _ratio(result), *peaks])
        header = ["Baseline", f"Its {unit}/s", "hvbench's, meanwhile", "Ratio", "Its peak memory a rank", "hvbench's"]
        self.sections.append(f"## {title}\n\n{markdown_table(header, rows)}{ceiling}")

    def add_links(self, results: dict[str, dict[str, dict]]) -> None:
        rows = [
            [
                preset,
                f"{own['wait_free']['link_mbit']:,} Mbit/s",
                *(units.duration(own["wait_free"][key]) for key in ("compute_s", "exchange_s")),
                _ratio(own["wait_free"]),
                f"{1 - 1 / own['wait_free']['ratio']:.0%}",
                _ratio(own["fp16"]),
            ]
            for preset, own in results.items()
        ]
        header = [
            "Workload",
            "Link",
            "Vanilla's compute",
            "Its exchange",
            "Wait-free's speed",
            "Time saved",
            "With fp16 too",
        ]
        self.sections.append(f"## Against vanilla exchange, on a capped link\n\n{markdown_table(header, rows)}")

    def add_timeline(self, results: dict[str, dict]) -> None:
        keys = ("timeline_during_compute_s", "overlap_s", "timeline_after_compute_s", "wait_s")
        rows = [[mode, *(f"{1000 * own[key]:.0f} ms" for key in keys)] for mode, own in results.items()]
        header = [
            "Exchange",
            "Allreduce during compute",
            "Recorded `overlap_s`",
            "Allreduce after it",
            "Recorded `wait_s`",
        ]
        self.sections.append(
            "## Overlap\n\nDeep MNIST on that link, on rank 0. The allreduces are from Horovod's own timeline.\n\n"
            f"![Compute, allreduce and update over one second](overlap.png)\n\n{markdown_table(header, rows)}"
        )

    def add_monitoring(self, result: dict) -> None:
        recording, sidecar = result["recording_share"], result["sidecar_cores"]
        cost = recording + sidecar
        self.sections.append(
            "## Recording and the agent\n\n"
            f"On Deep MNIST, whose steps are the shortest, recording takes {recording:.2%} "
            f"of a step and the agent {sidecar:.2%} of one core. If all ranks waited whenever the "
            f"agent ran, that would slow training by {cost:.2%}. In turns, training without the agent is "
            f"{_ratio(result, form='.3f')} times as fast."
        )
        in_turns = f"{result['ratio'] - 1:.1%} ({result['low'] - 1:.1%} to {result['high'] - 1:.1%})"
        measured = f"{cost:.2%} by their CPU time; {in_turns} in turns"
        met = judged(cost < 0.01, result["high"] < 1.01)
        self.targets.append(("Recording and the agent slow training by under 1%", measured, met))

    def text(self, data_is_synthetic: bool) -> str:
        versions = {"TensorFlow": "tensorflow", "Keras": "keras", "PyTorch": "torch"}
        software = ", ".join(f"{name} {package_version(own)}" for name, own in versions.items() if package_version(own))
        introduction = (
            f"# Speed\n\nTwo ranks over Gloo on {usable_cores():g} cores of {cpu_name()}, with Python "
            f"{platform.python_version()}, {software}, on {'synthetic' if data_is_synthetic else 'real'} data. "
            "Ratios are hvbench's speed over the other's, with 95% intervals. "
            "A target is met only if the whole interval meets it. It is not shown if the interval lies on both sides "
            "of it."
        )
        return (
            "\n\n".join([introduction, markdown_table(["Target", "Measured", "Met"], self.targets), *self.sections])
            + "\n"
        )
