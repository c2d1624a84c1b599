"""transformer-base against its peers, and against matrix products alone."""

from dataclasses import dataclass, replace

from benchmarks.common import judged
from benchmarks.speed import needs, programs
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.programs import DDP_ON_TEXT, Peer
from benchmarks.speed.races import Pace, Races, Standing, peers_section
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Estimate, Outcome, at_least
from hvbench import units
from hvbench.analysis.measures.steps import timed_steps
from hvbench.rundir.reader import read_run

_TIMES_HOROVOD = "transformer-base in float32, times plain Horovod: at least 2.5"
_TIMES_DDP = "Times PyTorch DDP on the same batches: at least 1.5"
_SHARE_OF_MATMUL = "Share of matrix-multiply speed: at least 0.6"
_MEMORY = "Peak memory a rank: at most plain Horovod's"
_HALVED_TIMES_HOROVOD = "In bfloat16, where the CPU has it, times plain Horovod: at least 4"
_HALVED_TIMES_DDP = "In bfloat16, times PyTorch DDP in bfloat16: at least 1.5"
# DDP rebuilds its buckets in its second step.
_WARM_UP_STEPS = 2
# For the races that no target rests on, or whose rival's steps are all alike.
_SHORT_RACE_STEPS = 6


@dataclass(frozen=True)
class _Results:
    standings: dict[Peer, Standing]
    share_of_matmul: Estimate
    text: str


def _races(store: Store, options: Options, precision: str, peers: list[Peer]) -> _Results:
    workload = options.transformer_base
    workload.prepare()
    pace = Pace(_WARM_UP_STEPS, options.steps, seconds=0, whole_steps=False)
    short_pace = replace(pace, steps=min(options.steps, _SHORT_RACE_STEPS))
    standings = {}
    with Races(store, precision, lambda run: workload.hvbench(run, {"precision": precision})) as races:
        for peer in peers:
            its_pace = short_pace if peer.engine == "multi_worker" else pace
            standings[peer] = races.against(peer.name, lambda _, peer=peer: workload.peer(peer), its_pace)
        matmul = races.against("matmul", lambda folder: programs.matmul(folder, precision), short_pace)

    steps = timed_steps(read_run(store.run(precision))).by_rank
    share = matmul.ratio.times(steps["flops"].sum() / steps["target_tokens"].sum())
    table = peers_section(f"transformer-base with hvbench in {precision}, 128 pairs a rank", "target tokens", standings)
    ceiling = f"Matrix products alone reach {matmul.rival_speed / 1e9:.0f} GFLOP/s in this precision"
    return _Results(standings, share, f"{table}\n\n{ceiling}, and hvbench {share} of that.")


def _in_float32(store: Store, options: Options) -> Findings:
    horovod = Peer("plain_horovod")
    ddp = Peer("ddp", "float32", DDP_ON_TEXT)
    results = _races(store, options, "float32", [horovod, ddp, Peer("multi_worker", flags=("--our-batches",))])
    peak_bytes = max(standing.peak_bytes for standing in results.standings.values())
    horovods_bytes = results.standings[horovod].rival_peak_bytes
    peaks = f"{units.size(peak_bytes)} against {units.size(horovods_bytes)}"
    outcomes = {
        _TIMES_HOROVOD: at_least(results.standings[horovod].ratio, 2.5),
        _TIMES_DDP: at_least(results.standings[ddp].ratio, 1.5),
        _SHARE_OF_MATMUL: at_least(results.share_of_matmul, 0.6),
        _MEMORY: Outcome(peaks, judged(peak_bytes <= horovods_bytes)),
    }
    return Findings(results.text, outcomes)


def _in_bfloat16(store: Store, options: Options) -> Findings:
    horovod = Peer("plain_horovod")
    ddp = Peer("ddp", "bfloat16", DDP_ON_TEXT)
    results = _races(store, options, "bfloat16", [horovod, ddp])
    outcomes = {
        _HALVED_TIMES_HOROVOD: at_least(results.standings[horovod].ratio, 4),
        _HALVED_TIMES_DDP: at_least(results.standings[ddp].ratio, 1.5),
    }
    return Findings(results.text, outcomes)


def _conditions(options: Options) -> str:
    return f"{options.transformer_base.data_in_words}, {options.steps} steps"


FLOAT32 = Part(
    "transformer", (_TIMES_HOROVOD, _TIMES_DDP, _SHARE_OF_MATMUL, _MEMORY), _in_float32, _conditions, needs.pytorch
)
BFLOAT16 = Part(
    "transformer-bfloat16",
    (_HALVED_TIMES_HOROVOD, _HALVED_TIMES_DDP),
    _in_bfloat16,
    _conditions,
    needs.pytorch_and_bfloat16,
)
