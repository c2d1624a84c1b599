"""What to do for each change that a finding offers."""

import re
from dataclasses import dataclass

from hvbench import units
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model import exchange_changes as exchange
from hvbench.analysis.model import sending_changes as sending
from hvbench.analysis.model import work_changes as work
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.host_changes import FewerLaunches, FillGpu, HideCollectives
from hvbench.analysis.model.link_changes import LinkLikeTheOthers, UseFabric
from hvbench.analysis.model.resize import ASSUMED_LINK_BITS_PER_S, DropHosts, Resize
from hvbench.reports.advice import links
from hvbench.reports.advice.commands import hosts_option, prediction_command, training_command
from hvbench.reports.advice.frameworks import framework_of
from hvbench.reports.wording.phrases import sentences
from hvbench.reports.wording.sending import INEXACT, MATRICES_ASSUMED
from hvbench.terminal import shell_words

_MAX_HOSTS_TO_LIST = 8
_OTHER_BATCH = "The global batch changes, and with it the number of steps that training needs."


@dataclass(frozen=True)
class Advice:
    change: str
    """A sentence that says what to do."""
    command: str | None = None
    """A command that makes the change or, where no command can, shows its prediction."""
    caveat: str = ""


def advice_for(change: Change, measured: MeasuredRun) -> Advice:
    advice = _within_the_program(change, measured)
    if framework_of(measured.timed.launch).uses_horovod:
        advice = advice or _about_horovod(change, measured)
    else:
        advice = advice or _about_torch_distributed(change, measured)
    return advice or _about_the_cluster(change, measured) or _from_its_name(change)


def _within_the_program(change: Change, measured: MeasuredRun) -> Advice | None:
    """The changes that each kind of program spells in its own way."""
    launch = measured.timed.launch
    caveat = ""
    prediction: tuple[object, ...] = ()
    match change:
        case work.Accumulate():
            aim = f"Exchange once for {change.factor:g} times as many examples"
            caveat = _OTHER_BATCH
            passes = launch.stored_count("batch.accumulation") or 1
            prediction = ("--accumulation", round(change.factor * passes))
        case exchange.ExchangeOncePerStep():
            aim = f"Exchange only after the last of a step's {change.exchanges} passes"
        case exchange.JoinCollectives():
            aim = "Put those values into one tensor for a single collective, or sum them over the ranks less often"
        case sending.Compress():
            aim = "Halve the bytes"
            rounded = "The ranks' moves" if launch.exchanges_every_steps > 1 else "The gradients"
            caveat = f"{rounded} are rounded to float16."
            prediction = ("--compression", "fp16")
        case sending.UseFactors():
            aim = "Send the large matrices' gradients as their factors, which gives the same update"
            prediction = ("--factors",)
        case sending.PowerSgd():
            aim = "Send an approximation of each matrix, by PowerSGD"
            caveat = sentences(INEXACT, "" if launch.matrices else MATRICES_ASSUMED)
            prediction = ("--compression", "power_sgd", "--power-sgd-rank", change.rank)
        case sending.LocalSteps():
            aim = f"Let each rank train by itself, and exchange the weights every {change.every_steps:,} steps"
            caveat = INEXACT
            prediction = ("--every-steps", change.every_steps)
        case exchange.WaitFree():
            aim = "Send during the backward pass"
        case work.MixedPrecision():
            aim = "Use the tensor cores, with mixed precision if the job has none"
            caveat = "This gain is assumed, not measured."
        case FewerLaunches():
            aim = "Launch fewer and larger kernels, and read values from the GPU less often"
            caveat = "How much of the idle time that takes away is assumed, not measured."
        case HideCollectives():
            aim = "Start those collectives earlier, beside the computing, or keep their groups within a host"
            caveat = "How much of them that hides is assumed, not measured."
        case FillGpu():
            aim = f"Give each pass {change.factor:g} times the batch, if memory allows, for as many launches"
            caveat = _OTHER_BATCH
        case work.SaveLessOften():
            aim = f"Save only every {change.every_steps:,} steps"
            caveat = "A failure then loses more training."
        case _:
            return None
    spelling = framework_of(launch).spell(change, launch)
    command = None
    if spelling.settings:
        command = training_command(measured, settings=spelling.settings)
    if command is None and prediction:
        command = prediction_command(measured, *prediction)
    return Advice(f"{aim}: {spelling.how}." if spelling.how else f"{aim}.", command, caveat)


def _about_horovod(change: Change, measured: MeasuredRun) -> Advice | None:
    match change:
        case exchange.ShorterCycle():
            aim = f"Let Horovod look for work sooner than every {change.cycle_ms:g} ms"
            return _launcher_option(aim, measured, "--cycle-time-ms", "5")
        case exchange.FuseTensors():
            return _launcher_option("Let Horovod send tensors together", measured, "--fusion-threshold-mb", "128")
        case exchange.UseNccl():
            return Advice("Spare the gradients their detour through the CPUs: use NCCL.", "hvbench setup --nccl")
        case exchange.FasterInterface():
            option = shell_words("horovodrun", "--network-interfaces", change.name)
            text = f"Use {change.name}, which every host has, at {units.bit_rate(change.bits_per_s / 8)}: `{option}`."
            command = training_command(measured, interface=change.name)
            return Advice(text, command or prediction_command(measured, "--link", _rate_option(change.bits_per_s)))
    return None


def _about_torch_distributed(change: Change, measured: MeasuredRun) -> Advice | None:
    match change:
        case exchange.UseNccl():
            return Advice('Spare the gradients their detour through the CPUs: `init_process_group("nccl")`.')
        case exchange.FasterInterface():
            backend = "GLOO" if measured.timed.launch.collectives == "gloo" else "NCCL"
            setting = shell_words(f"{backend}_SOCKET_IFNAME={change.name}")
            text = f"Use {change.name}, which every host has, at {units.bit_rate(change.bits_per_s / 8)}: `{setting}`."
            return Advice(text, prediction_command(measured, "--link", _rate_option(change.bits_per_s)))
    return None


def _launcher_option(aim: str, measured: MeasuredRun, *option: str) -> Advice:
    return Advice(f"{aim}: `horovodrun {' '.join(option)}`.", training_command(measured, launcher_options=option))


def _about_the_cluster(change: Change, measured: MeasuredRun) -> Advice | None:
    match change:
        case exchange.FasterLink():
            command = prediction_command(measured, "--link", _rate_option(change.bits_per_s))
            return Advice(f"Give each host a link that carries {units.bit_rate(change.bits_per_s / 8)}.", command)
        case LinkLikeTheOthers():
            command = prediction_command(measured, "--link", _rate_option(change.bits_per_s))
            return Advice(links.like_the_others(change), command)
        case UseFabric():
            return Advice(links.use_fabric(change, measured))
        case exchange.StopOtherTraffic():
            return Advice(f"Stop the other traffic. `ss -tip` on {measured.network.host} names its programs.")
        case work.FasterDevices():
            return Advice(f"Use devices that compute {change.factor:g} times as fast.")
        case DropHosts():
            return _without_hosts(change, measured)
        case Resize():
            return _another_size(change, measured)
    return None


def _without_hosts(change: DropHosts, measured: MeasuredRun) -> Advice:
    kept = change.kept_slots
    dropped = [host.name for host in measured.timed.launch.hosts if host.name not in kept]
    text = f"Run without {units.listed(dropped)}"
    if len(kept) <= _MAX_HOSTS_TO_LIST and framework_of(measured.timed.launch).uses_horovod:
        text += f": `{shell_words('horovodrun', '-np', sum(kept.values()), '-H', hosts_option(kept))}`"
    return Advice(f"{text}.", training_command(measured, slots=kept), _OTHER_BATCH)


def _another_size(change: Resize, measured: MeasuredRun) -> Advice:
    command = prediction_command(measured, "--ranks", change.ranks, "--hosts", change.hosts)
    if change.ranks < len(measured.timed.launch.ranks):
        how = f"`horovodrun -np {change.ranks}`"
        if not framework_of(measured.timed.launch).uses_horovod:
            how = f"`torchrun --nproc-per-node {max(1, change.ranks // change.hosts)}`"
        return Advice(f"Start no more ranks than there are cores: {how}.", command, _OTHER_BATCH)
    caveat = f"This is an extrapolation. {_OTHER_BATCH}"
    if change.assumes_a_link:
        caveat += f" A link of {units.bit_rate(ASSUMED_LINK_BITS_PER_S / 8)} is assumed."
    size = f"{units.counted(change.ranks, 'rank')} on {units.counted(change.hosts, 'host')}"
    return Advice(f"Train with {size}.", command, caveat)


def _rate_option(bits_per_s: float) -> str:
    return f"{bits_per_s / 1e9:g}gbit"


def _from_its_name(change: Change) -> Advice:
    """The advice for a change that has no wording yet, such as "Freeze garbage." for `FreezeGarbage`."""
    words = re.findall("[A-Z][^A-Z]*", type(change).__name__)
    return Advice(f"{' '.join(words).capitalize()}.")
