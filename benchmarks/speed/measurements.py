"""Each measurement gives plain values, which are kept in the benchmark's folder."""

import contextlib
import dataclasses
import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json
from benchmarks.speed import programs, timeline
from benchmarks.speed.programs import Workload
from benchmarks.speed.turns import Program, Running, race, warmed_up
from hvbench.analysis.measures.steps import timed_steps
from hvbench.analysis.model.exchange import payload_share
from hvbench.rundir.reader import read_run
from hvbench.terminal import say


@dataclass(frozen=True)
class Pace:
    """How long a workload must run for a fair figure."""

    warm_up_steps: int
    steps: int
    seconds: float
    whole_steps: bool


@dataclass(frozen=True)
class Measurer:
    folder: Path
    workload: Workload
    pace: Pace

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(path := self.folder / f"{self.workload.preset}-{name}", ignore_errors=True)
        return path

    def _kept(self, name: str, measure: Callable[[], dict]) -> dict:
        if not (file := self.folder / f"{self.workload.preset}-{name}.json").exists():
            say(f"Measuring {self.workload.preset}: {name}")
            file.write_text(json.dumps(measure()))
        return json.loads(file.read_bytes())

    def _started(self, name: str, program_in: Callable[[Path], Program]) -> contextlib.AbstractContextManager[Running]:
        path = self._fresh(name)
        return warmed_up(program_in(path), path.with_name(f"{path.name}.log"), self.pace.warm_up_steps)

    def _hvbench(self, name: str, settings: dict, link_mbit: int | None = None):
        return self._started(name, lambda path: self.workload.hvbench(path, settings, link_mbit))

    def _steps_of(self, name: str):
        return timed_steps(read_run(self.folder / f"{self.workload.preset}-{name}")).by_rank

    def against_peers(self, precision: str, peers: dict[str, Callable[[Path], Program]]) -> dict[str, dict]:
        """One peer at a time, because transformer-base's do not fit in memory together."""
        with contextlib.ExitStack() as held:
            ours: list[Running] = []

            def measure(name: str) -> dict:
                if not ours:
                    ours.append(held.enter_context(self._hvbench(precision, {"precision": precision})))
                pace = self.pace
                with self._started(f"{precision}-{name}", peers[name]) as theirs:
                    result = race(ours[0], theirs, pace.steps, pace.seconds, pace.whole_steps)
                    peaks = [own.peak_rank_bytes() for own in (ours[0], theirs)]
                steps = self._steps_of(precision)
                return dataclasses.asdict(result) | {
                    "peak_bytes": peaks,
                    "flops_per_work": steps["flops"].sum() / steps["target_tokens"].fillna(steps["examples"]).sum(),
                    # Unlike compute_s, this leaves out the time for which it was frozen.
                    "compute_s": (steps["compute_cpu_s"] - steps["overlap_cpu_s"]).median() / programs.threads(),
                    "gradient_bytes": steps["exchanged_bytes"].max(),
                }

            return {name: self._kept(f"{precision}-{name}", lambda name=name: measure(name)) for name in peers}

    def on_a_capped_link(self, uncapped: dict) -> dict[str, dict]:
        """The link is set so that the exchange takes as long as compute did without one."""
        mbit = round(8e-6 * uncapped["gradient_bytes"] / uncapped["compute_s"] / payload_share("gloo"))
        same = {"precision": "float32"}
        variants = {"wait_free": same, "fp16": same | {"exchange.compression": "fp16"}}
        with contextlib.ExitStack() as held:
            vanilla: list[Running] = []

            def measure(name: str) -> dict:
                if not vanilla:
                    vanilla.append(
                        held.enter_context(self._hvbench("vanilla", same | {"exchange.mode": "vanilla"}, mbit))
                    )
                with self._hvbench(name, variants[name], mbit) as variant:
                    result = race(variant, vanilla[0], self.pace.steps, self.pace.seconds, whole_steps=True)
                steps = self._steps_of("vanilla")
                exchange_s = steps.groupby("step")["wait_s"].min().median()
                compute_s = steps["compute_cpu_s"].median() / programs.threads()
                return dataclasses.asdict(result) | {
                    "link_mbit": mbit,
                    "exchange_s": exchange_s,
                    "compute_s": compute_s,
                }

            return {name: self._kept(name, lambda name=name: measure(name)) for name in variants}

    def _run_alone(self, name: str, settings: dict, link_mbit: int | None = None, **environment: str) -> Path:
        program = self.workload.hvbench(path := self._fresh(name), settings, link_mbit)
        with path.with_name(f"{path.name}.log").open("wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "check": True}
            subprocess.run(program.command, env=program.environment | environment, **options)
        return path

    def overlap_in_timeline(self, link_mbit: int) -> dict[str, dict]:
        """In runs of their own: while Horovod writes a timeline, one of its threads spins."""

        def measure() -> dict:
            runs = {}
            for mode in ("vanilla", "wait_free"):
                file, settings = self.folder / f"timeline-{mode}", {"exchange.mode": mode, "steps": 30}
                runs[mode] = self._run_alone(f"timeline-{mode}", settings, link_mbit, HOROVOD_TIMELINE=str(file)), file
            timeline.draw(runs, self.folder / "overlap.png", shown_s=1.0)
            return {mode: timeline.overlap(*own) for mode, own in runs.items()}

        return self._kept("timeline", measure)

    def cost_of_monitoring(self) -> dict:
        def measure() -> dict:
            with self._hvbench("watched", {}) as watched, self._hvbench("bare", {"monitor.enabled": "false"}) as bare:
                # Long turns, because a sidecar that is thawed takes a sample at once.
                result = race(bare, watched, self.pace.steps, 3 * self.pace.seconds, whole_steps=True, turn_s=2.0)
            report = hvbench_json("report", self._run_alone("accounted", {"steps": 200}))
            return dataclasses.asdict(result) | {
                "recording_share": report["step_time"]["phases"]["other_s"] / report["step_time"]["mean_s"],
                "sidecar_cores": report["monitoring"][0]["core_share"],
            }

        return self._kept("monitoring", measure)
