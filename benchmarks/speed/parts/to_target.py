"""transformer-tiny's time to its target on a slow link: hvbench's exchanges against each other and DDP's hooks."""

import math
from dataclasses import dataclass, field

from benchmarks.common import judged, markdown_table
from benchmarks.speed import needs, target_runs
from benchmarks.speed.calibration import PlainSteps, calibrated_link
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.programs import DDP_ON_TEXT, Peer, Settings, Workload
from benchmarks.speed.store import Store
from benchmarks.speed.target_runs import Arrival
from benchmarks.speed.targets import Outcome, at_least, at_most, mean_of, ratio_of
from hvbench.config.load import load_config
from hvbench.rundir.tables import MAX_WARMUP_STEPS
from hvbench.terminal import say

_EXCHANGE_OVER_COMPUTE = 3
_CALIBRATION_STEPS = 25
_LEAST_STEPS_BETWEEN_VALIDATIONS = 10
_EXACT = "exact"
_INEXACT = ("PowerSGD", "local steps")
_OVER_EXACT = "transformer-tiny on a slow link with {}, time to target over the exact exchange's: at most 0.5"
_OVER_DDP = "With {}, over that of DDP with its best hook: under 1"
_BLEU = "With {}, final BLEU less the exact run's: at least -1"


@dataclass
class Contender:
    is_ours: bool
    exchange: str
    settings: Settings
    arrivals: list[Arrival] = field(default_factory=list)
    """One for each seed that it ran on."""
    bleus: list[float] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{'hvbench' if self.is_ours else 'PyTorch DDP'}, {self.exchange}"

    @property
    def times_s(self) -> list[float]:
        """A run that never reached the target counts with all its time, which is less than it would have needed."""
        return [arrival.training_s for arrival in self.arrivals]

    def run_name(self, seed: int) -> str:
        """It holds the settings, so that a change of one keeps the runs that it does not touch."""
        settings = [f"{key.removeprefix('exchange.')}={value}" for key, value in self.settings.items()]
        return "-".join([f"seed-{seed}", "hvbench" if self.is_ours else "ddp", *settings])


def _contenders(options: Options) -> list[Contender]:
    power_sgd = {"exchange.compression": "power_sgd", "exchange.power_sgd_rank": options.power_sgd_rank}
    local_steps = {"exchange.every_steps": options.every_steps, "exchange.compression": "fp16"}
    return [
        Contender(True, _EXACT, {}),
        Contender(True, "PowerSGD", power_sgd),
        Contender(False, "PowerSGD", power_sgd),
        Contender(True, "local steps", local_steps),
        Contender(False, "post-local SGD", {"exchange.every_steps": _ddp_round(options)}),
        Contender(False, "fp16", {"exchange.compression": "fp16"}),
    ]


def _ddp_round(options: Options) -> int:
    """DDP averages in float32, so with rounds twice as long it sends as many bytes as hvbench."""
    return 2 * options.every_steps


def _validation_period(options: Options) -> int:
    """Validations fall on exchanges, so that none gives local steps an exchange off the clock."""
    return _ddp_round(options) * math.ceil(_LEAST_STEPS_BETWEEN_VALIDATIONS / _ddp_round(options))


def _best_hook(contenders: list[Contender]) -> Contender:
    """DDP with the hook that was fastest on the first seed."""
    hooks = [contender for contender in contenders if not contender.is_ours]
    return min(hooks, key=lambda hook: (not hook.arrivals[0].has_reached, hook.times_s[0]))


def entrants(contenders: list[Contender], seed: int) -> list[Contender]:
    """Those that run on this seed, in their order. After the first seed, DDP goes on with its best hook alone."""
    if seed > 1:
        best_hook = _best_hook(contenders)
        contenders = [contender for contender in contenders if contender.is_ours or contender is best_hook]
    # Each seed begins further on, so that a slow spell of the machine falls on another contender.
    first = (seed - 1) % len(contenders)
    return contenders[first:] + contenders[:first]


def _workload(options: Options) -> Workload:
    settings = {
        "data.path": str(options.multi30k),
        "target.budget_s": None,  # The preset's is for a fast link.
        "target.eval_period_s": None,
        "eval.every_steps": _validation_period(options),
        "checkpoint.every_steps": 1_000_000,
        "checkpoint.keep_best": 0,
    }
    return Workload("transformer-tiny-target", settings)


def _run(store: Store, workload: Workload, contender: Contender, seed: int, link_mbit: int) -> None:
    name = contender.run_name(seed)
    workload = workload.changed(contender.settings | {"seed": seed})

    def to_target() -> Arrival:
        if contender.is_ours:
            return target_runs.train_hvbench(store.fresh(name), workload, link_mbit)
        # Without the agent, DDP pays only for writing down its steps.
        settings = {"optimizer.clip_norm": None, "monitor.enabled": False}
        peer = Peer("ddp", "auto", DDP_ON_TEXT, settings)
        return target_runs.train_ddp(store.fresh(name), workload, peer, link_mbit)

    def to_end() -> float:
        return target_runs.final_bleu(store.run(name), store.fresh(f"{name}-bleu"), workload)

    contender.arrivals.append(store.kept(name, Arrival, to_target))
    if contender.is_ours:
        contender.bleus.append(store.kept(f"{name}-bleu", float, to_end))


def outcomes_of(contenders: list[Contender]) -> dict[str, Outcome]:
    """Runs of one seed have the same order of data, so the ratios and differences are taken seed by seed."""
    ours = {contender.exchange: contender for contender in contenders if contender.is_ours}
    best_hook = _best_hook(contenders)
    exact = ours[_EXACT]
    outcomes = {}
    for exchange in _INEXACT:
        contender = ours[exchange]
        misses = sum(not arrival.has_reached for arrival in contender.arrivals)
        if misses:
            over_exact = over_ddp = Outcome(f"{misses} of {len(contender.arrivals)} seeds missed it", judged(False))
        else:
            over_exact = at_most(ratio_of(contender.times_s, exact.times_s), 0.5)
            ratio = ratio_of(contender.times_s, best_hook.times_s)
            over_ddp = Outcome(f"{ratio}, against {best_hook.exchange}", judged(ratio.value < 1, ratio.high < 1))
        gains = [bleu - exact_bleu for bleu, exact_bleu in zip(contender.bleus, exact.bleus, strict=True)]
        outcomes[_OVER_EXACT.format(exchange)] = over_exact
        outcomes[_OVER_DDP.format(exchange)] = over_ddp
        outcomes[_BLEU.format(exchange)] = at_least(mean_of(gains), -1, "+.2f")
    return outcomes


def _section(workload: Workload, options: Options, plain: PlainSteps, contenders: list[Contender]) -> str:
    config = load_config(workload.preset, workload.settings)
    introduction = (
        f"The time in training steps to a validation cross-entropy of {config.target.validation:g} on Multi30k, on two "
        f"hosts, without the first {MAX_WARMUP_STEPS} steps. Under the vanilla exchange a step had {plain}. The "
        f"exchange took {plain.exchange_s / plain.compute_s:.1f} times as long as the compute. PowerSGD has rank "
        f"{options.power_sgd_rank}. hvbench's local steps exchange in fp16 after every {options.every_steps}, and "
        f"DDP's in float32 after every {_ddp_round(options)}. BLEU is on the test split after all {config.steps} "
        "steps. After the first seed, DDP runs only with its best hook."
    )
    rows = []
    for contender in sorted(contenders, key=lambda contender: not contender.is_ours):
        left_out = ["not run"] * (options.seeds - len(contender.arrivals))
        bleus = ", ".join(f"{bleu:.2f}" for bleu in contender.bleus)
        rows.append([contender.label, *contender.arrivals, *left_out, bleus])
    seeds = [f"Seed {seed}" for seed in range(1, options.seeds + 1)]
    table = markdown_table(["Exchange", *seeds, "Final BLEU"], rows)
    return f"## transformer-tiny to its target, on a slow link\n\n{introduction}\n\n{table}"


def _measure(store: Store, options: Options) -> Findings:
    workload = _workload(options)
    workload.prepare()
    contenders = _contenders(options)
    for contender in contenders:
        load_config(workload.preset, workload.settings | contender.settings)  # Refuses it before hours are spent.
    plain = calibrated_link(store, workload, _EXCHANGE_OVER_COMPUTE, _CALIBRATION_STEPS)
    for seed in range(1, options.seeds + 1):
        of_seed = entrants(contenders, seed)
        for number, contender in enumerate(of_seed, 1):
            say(f"Seed {seed} of {options.seeds}, run {number} of {len(of_seed)}: {contender.label}")
            _run(store, workload, contender, seed, plain.link_mbit)
    return Findings(_section(workload, options, plain, contenders), outcomes_of(contenders))


def _obstacle(options: Options) -> str | None:
    return needs.pytorch_and_lab(options) if options.multi30k else "Its target is on Multi30k. Give --multi30k PATH."


PART = Part(
    "to-target",
    tuple(target.format(exchange) for exchange in _INEXACT for target in (_OVER_EXACT, _OVER_DDP, _BLEU)),
    _measure,
    lambda options: f"real data, validated every {_validation_period(options)} steps",
    _obstacle,
)
