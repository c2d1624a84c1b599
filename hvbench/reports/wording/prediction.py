"""The prediction for one change to a run in words, and why one cannot be made."""

import math
from pathlib import Path
from typing import assert_never

from hvbench import units
from hvbench.analysis.model.backends import FP16_SOFTWARE_FACTOR, USUALLY_RDMA_BITS_PER_S
from hvbench.analysis.model.resize import ASSUMED_LINK_BITS_PER_S, MAX_RANKS
from hvbench.analysis.model.terms import ASSUMED_WINDOW_SHARE
from hvbench.analysis.prediction import Assumption, CannotPredict, Obstacle, Prediction, WhatIf
from hvbench.reports.wording import sending
from hvbench.rundir.manifest import Launch

_NOTICEABLE_PAUSE_SHARE = 0.01
LARGER_BATCH = (
    "The global batch changes, and a larger global batch may need more examples to reach the same quality. "
    "This predicts speed only."
)


def prediction_lines(prediction: Prediction) -> list[str]:
    place = f"{units.counted(prediction.ranks, 'rank')} on {units.counted(prediction.hosts, 'host')}"
    if prediction.link_bits_per_s:
        place += f", with links of {units.bit_rate(prediction.link_bits_per_s / 8)}"
    step = (
        f"{units.duration(prediction.step_s)} ({units.duration(prediction.low_s)} to "
        f"{units.duration(prediction.high_s)}): {units.duration(prediction.work_s)} of work and "
        f"{units.duration(prediction.exchange_s)} of exchange"
    )
    throughput = (
        f"{units.figure(prediction.speedup)} times the run's ({units.figure(prediction.speedup_low)} to "
        f"{units.figure(prediction.speedup_high)}), whose step took {units.duration(prediction.measured_step_s)}"
    )
    efficiency = (
        f"{units.percent(prediction.scaling_efficiency)} ({units.percent(prediction.scaling_efficiency_low)} to "
        f"{units.percent(prediction.scaling_efficiency_high)})"
    )
    lines = [
        f"Extrapolated to {place}:" if prediction.extrapolation else f"Predicted for {place}:",
        f"  Step time           {step}",
    ]
    if prediction.measured_pause_s >= _NOTICEABLE_PAUSE_SHARE * prediction.measured_step_s:
        pauses = f"{units.duration(prediction.pause_s)} a step, against {units.duration(prediction.measured_pause_s)}"
        lines.append(f"  Saves and pauses    {pauses} in the run")
    return [*lines, f"  Throughput          {throughput}", f"  Scaling efficiency  {efficiency}"]


def why_no_point(obstacle: Obstacle, path: Path) -> str:
    """Why a run is no source."""
    if obstacle is Obstacle.SIZE_NOT_KNOWN:
        return f"{path} does not say how many ranks trained on how many hosts. Import it with --ranks and --hosts."
    if obstacle is Obstacle.NO_ROUND:
        return f"{path} takes local steps, and too few were timed to hold a whole round. Record several rounds."
    return f"{path} has no timed steps, and a prediction rests on those. Record more, or import it with --step-time."


def why_not(error: CannotPredict, what_if: WhatIf, path: str) -> str:
    match error.obstacle:
        case Obstacle.NO_STEP | Obstacle.NO_ROUND | Obstacle.SIZE_NOT_KNOWN:
            return why_no_point(error.obstacle, Path(path))
        case Obstacle.SENDING_RULED_OUT:
            if what_if.every_steps and what_if.every_steps > 1:
                return f"{path} cannot take local steps: sparse networks, submissions and schedule_free_adamw do not."
            return f"{path} cannot use PowerSGD: sparse networks, submissions and sam do not."
        case Obstacle.LOCAL_STEPS_IN_FP16:
            return f"{path} uses DDP, whose local steps have no compression. Ask for them with --compression none."
        case Obstacle.TOUCHED_ROWS:
            return (
                f"{path} exchanges touched rows, whose bytes and update grow with the global batch. Only another "
                "--link can be predicted for it. Measure other ranks and batches with `hvbench sweep`."
            )
        case Obstacle.MORE_HOSTS_THAN_RANKS:
            return f"--hosts {error.hosts} is more than --ranks {error.ranks}. Every host needs a rank."
        case Obstacle.TOO_MANY_RANKS:
            return f"That makes {error.ranks:,} ranks, and predictions go up to {MAX_RANKS:,}."
        case Obstacle.BATCH_NOT_KNOWN:
            return f"Another batch cannot be predicted, because the batch of {path} is not known."
        case Obstacle.EXAMPLES_NOT_KNOWN:
            return f"--examples needs the batch, and that of {path} is not known. Give --steps, or a table with batch."
        case Obstacle.GRADIENTS_NOT_KNOWN:
            return (
                f"The size of the gradients of {path} is not known. State it in a table's column gradient_bytes, or "
                "with `hvbench import --parameters`."
            )
        case Obstacle.CAUSE_NOT_FOUND:
            missing = units.listed(cause for cause in what_if.without if cause not in error.causes)
            found = units.listed(error.causes) or "none"
            return f"{path} loses no time to {missing}. The causes that --without can take are: {found}."
        case Obstacle.CALIBRATED_ON_OTHER_DEVICES:
            assert what_if.calibration
            job_device = "CPU" if what_if.calibration.device == "gpu" else "GPU"
            return (
                f"The calibration was measured on {what_if.calibration.device.upper()}s, and the run trained on "
                f"{job_device}s, so its compute says nothing about that cluster. "
                "Run `hvbench netbench` and the job on one kind of device."
            )
        case Obstacle.CALIBRATION_TOO_SMALL:
            assert what_if.calibration
            return (
                f"The calibration ends at {units.size(what_if.calibration.sizes[-1].bytes)}, whose time is largely "
                f"latency, and the run's gradients take {units.size(error.gradient_bytes)}. "
                "Run `hvbench netbench` again with a larger --max-size, or nccl-tests with a larger -e."
            )
        case _:
            assert_never(error.obstacle)


def _device(launch: Launch) -> str:
    return (launch.ranks[0].device or "cpu").upper()


def assumption_texts(prediction: Prediction, what_if: WhatIf, launch: Launch) -> list[str]:
    texts = _assumption_texts(prediction, what_if, launch)
    return [texts[assumption] for assumption in prediction.assumptions]


def _assumption_texts(prediction: Prediction, what_if: WhatIf, launch: Launch) -> dict[Assumption, str]:
    run_ranks = units.counted(len(launch.ranks), "rank")
    ranks_per_host = math.ceil(prediction.ranks / prediction.hosts)
    if _device(launch) == "GPU":
        fp16_cost = "half as much" if launch.collectives in ("nccl", None) else "the same"
        more_ranks_per_host = f"Each host needs {ranks_per_host} GPUs."
    else:
        fp16_cost = f"{FP16_SOFTWARE_FACTOR:g} times as much"
        more_ranks_per_host = f"{ranks_per_host} ranks share each host's cores."
    texts = {
        Assumption.EXTRAPOLATION: (
            f"This is an extrapolation: only {run_ranks} on {units.counted(len(launch.hosts), 'host')} trained. "
            "It takes the hosts to be alike, a ring allreduce, and a switch that carries every link at once."
        ),
        Assumption.SLOW_STRETCHES: "Part of the run was slower. This is the mean of a prediction for each part.",
        Assumption.NO_CLEAR_STRAGGLER: "No rank was clearly slower than the others.",
        Assumption.SHARED_CORES: (
            "The ranks had to share their cores. The step keeps that loss, and so the efficiency is lower."
        ),
        Assumption.LINK_ASSUMED: (
            f"No link was measured, so {units.bit_rate(ASSUMED_LINK_BITS_PER_S / 8)} is assumed. "
            "Give --link or --calibration."
        ),
        Assumption.LINK_NOT_KNOWN: (
            "The link was not full and its rate is not known, so it is taken to be fast enough. Give --link."
        ),
        Assumption.NO_LINK_ON_ONE_HOST: "On one host no link is used. Add --hosts 2.",
        Assumption.SOFTWARE_NOT_MEASURED: (
            "The time to copy and add the gradients was not measured. `hvbench netbench` can calibrate it."
        ),
        Assumption.PCIE_ASSUMED: (
            "It is not known whether NVLink joins the GPUs, so PCIe is assumed. Give nccl-tests' output as "
            "--calibration."
        ),
        Assumption.TRANSPORT_ASSUMED: (
            f"NCCL is taken to use TCP between hosts, or RDMA on {units.bit_rate(USUALLY_RDMA_BITS_PER_S / 8)} or "
            "more. Give --transport."
        ),
        Assumption.OTHER_TRANSPORT: (
            "That transport was not measured. Under NCCL it gets its usual constants, and otherwise it changes nothing."
        ),
        Assumption.OTHER_GRADIENTS: "Gradients of another size are taken to need as much computing as the run's.",
        Assumption.FP16: f"fp16 halves the bytes. Copying and adding them is taken to cost {fp16_cost}.",
        Assumption.FACTORS: (
            "Matrices travel as their factors, whose bytes and product grow with the global batch. The product is "
            "taken to run at a usual speed."
        ),
        Assumption.NO_FACTORS: "No matrix can travel as its factors here, or it would not pay.",
        Assumption.WHOLE_MATRICES: "The gradients travel whole, which they did not in the run, so far more is sent.",
        Assumption.POWER_SGD: sending.POWER_SGD,
        Assumption.MATRICES_NOT_KNOWN: sending.MATRICES_ASSUMED,
        Assumption.LOCAL_STEPS: sending.LOCAL_STEPS,
        Assumption.LINK_NOT_FILLED: (
            "The run sent too little to fill its link, which may be slower than it advertises. Give --link."
        ),
        Assumption.WINDOW_ASSUMED: f"Gradients are taken to leave in the last {ASSUMED_WINDOW_SHARE:.0%} of a pass.",
        Assumption.COMPUTE_PROPORTIONAL: (
            "Compute is taken to be proportional to the batch. A small batch uses a device less well than that."
        ),
        Assumption.MORE_RANKS_PER_HOST: more_ranks_per_host,
        Assumption.GLOBAL_BATCH_CHANGES: LARGER_BATCH,
    }
    calibration = what_if.calibration
    if calibration:
        texts[Assumption.OTHER_CLUSTER] = (
            f"The calibration measured {units.counted(calibration.ranks, 'rank')} "
            f"on {units.listed(calibration.hosts)}, "
            f"and the run had {run_ranks} on {units.listed(host.name for host in launch.hosts)}. This is a prediction "
            "for the calibration's cluster, taking a rank there to compute as fast as one of the run."
        )
        texts[Assumption.OTHER_BACKEND] = (
            f"The calibration exchanged over {calibration.collectives}, and the run over {launch.collectives}. "
            f"This is a prediction for {calibration.collectives}."
        )
    return texts
