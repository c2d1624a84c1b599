"""What recording and the agent cost the workload with the shortest steps."""

from dataclasses import dataclass, replace

from benchmarks.common import hvbench_json, judged
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.programs import Workload, run_to_end
from benchmarks.speed.races import DIGITS_PACE, Races
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Outcome

_TARGET = "Recording and the agent slow training by under 1%"


@dataclass(frozen=True)
class _CpuCosts:
    recording_share: float
    """Of a step."""
    agent_cores: float


def _cpu_costs(store: Store, workload: Workload) -> _CpuCosts:
    run = store.fresh("accounted")
    run_to_end(workload.hvbench(run, {"steps": 200}), run.with_suffix(".log"))
    report = hvbench_json("report", run)
    step_time = report["step_time"]
    return _CpuCosts(step_time["phases"]["other_s"] / step_time["mean_s"], report["monitoring"][0]["core_share"])


def _measure(store: Store, options: Options) -> Findings:
    workload = options.digits
    workload.prepare()
    # Long turns, because an agent that is thawed takes a sample at once.
    pace = replace(DIGITS_PACE, seconds=3 * DIGITS_PACE.seconds, turn_s=2.0)
    with Races(store, "bare", lambda run: workload.hvbench(run, {"monitor.enabled": False})) as races:
        ratio = races.against("watched", lambda run: workload.hvbench(run, {}), pace).ratio
    costs = store.kept("cpu-costs", _CpuCosts, lambda: _cpu_costs(store, workload))
    cost = costs.recording_share + costs.agent_cores
    text = (
        "## Recording and the agent\n\n"
        f"On Deep MNIST, whose steps are the shortest, recording takes {costs.recording_share:.2%} "
        f"of a step and the agent {costs.agent_cores:.2%} of one core. If all ranks waited whenever the "
        f"agent ran, that would slow training by {cost:.2%}. In turns, training without the agent is "
        f"{ratio:.3f} times as fast."
    )
    in_turns = f"{ratio.value - 1:.1%} ({ratio.low - 1:.1%} to {ratio.high - 1:.1%})"
    outcome = Outcome(f"{cost:.2%} by their CPU time; {in_turns} in turns", judged(cost < 0.01, ratio.high < 1.01))
    return Findings(text, {_TARGET: outcome})


PART = Part("monitoring", (_TARGET,), _measure, lambda options: options.digits.data_in_words)
