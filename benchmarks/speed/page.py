"""The results as Markdown, and whether each target is met."""

import platform
from dataclasses import dataclass, field

from benchmarks.common import markdown_table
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
    targets: list[tuple[str, str, bool | None]] = field(default_factory=list)
    """(what, as measured, whether it is met; None if it was not measured)"""

    def at_least(self, what: str, result: dict | None, least: float, factor: float = 1.0) -> None:
        measured = _ratio(result, factor) if result else "not measured"
        self.targets.append((f"{what}: at least {least:g}", measured, result and factor * result["ratio"] >= least))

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
        header = ["Peer", f"Its {unit}/s", "hvbench's, meanwhile", "Ratio", "Its peak memory a rank", "hvbench's"]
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
            "## Recording and the sidecar\n\n"
            f"On Deep MNIST, whose steps are the shortest, recording takes {recording:.2%} "
            f"of a step and the sidecar {sidecar:.2%} of one core. If all ranks waited whenever the "
            f"sidecar ran, that would slow training by {cost:.2%}. In turns, training without the sidecar is "
            f"{_ratio(result, form='.3f')} times as fast."
        )
        self.targets.append(("Recording and the sidecar slow training by under 1%", f"at most {cost:.2%}", cost < 0.01))

    def text(self, data_is_synthetic: bool) -> str:
        versions = {"TensorFlow": "tensorflow", "Keras": "keras", "PyTorch": "torch"}
        software = ", ".join(f"{name} {package_version(own)}" for name, own in versions.items() if package_version(own))
        rows = [(what, value, {True: "yes", False: "**no**", None: ""}[met]) for what, value, met in self.targets]
        introduction = (
            f"# Speed\n\nTwo ranks over Gloo on {usable_cores():g} cores of {cpu_name()}, with Python "
            f"{platform.python_version()}, {software}, on {'synthetic' if data_is_synthetic else 'real'} data. "
            "Ratios are hvbench's speed over the other's, with 95% intervals."
        )
        return "\n\n".join([introduction, markdown_table(["Target", "Measured", "Met"], rows), *self.sections]) + "\n"
