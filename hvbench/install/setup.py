"""The steps of `hvbench setup`: plan, build, prove, install."""

from dataclasses import dataclass
from typing import Literal

from hvbench.data.demo_digits import ensure_demo_digits
from hvbench.errors import UserError
from hvbench.install import build
from hvbench.install.frameworks import TORCH_ADVICE, usable_tf_keras
from hvbench.install.kernels import install_kernels
from hvbench.install.plan import BuildPlan, plan_build
from hvbench.install.proof import ProofLaunch, launches_on_cpus, prove_all
from hvbench.install.status import require_matching_horovod
from hvbench.install.toolchain import require_compiler
from hvbench.launch.loopback import loopback_library
from hvbench.terminal import say


@dataclass(frozen=True)
class SetupResult:
    plan: BuildPlan
    horovod_version: str
    needed: Literal["nothing", "cached wheel", "build"]
    proved_front_ends: list[str]
    notes: list[str]


def set_up(*, mpi: bool | None, nccl: bool | None, torch: bool | None, rebuild: bool) -> SetupResult:
    """Makes sure that a proved Horovod is installed. MPI, NCCL and PyTorch, if None, are built where present."""
    if rebuild:
        require_compiler()
    plan, notes = plan_build(mpi, nccl, torch)
    try:
        has_tf_keras = usable_tf_keras() is not None
    except UserError as error:
        has_tf_keras = False
        notes.append(str(error))

    needed: Literal["nothing", "cached wheel", "build"]
    if build.is_installed(plan) and not rebuild:
        needed = "nothing"
        # It was proved in full before it was installed. The front ends that need a launch each are left to `doctor`.
        launches = launches_on_cpus(plan.controllers, with_tf_keras=False, with_torch=False)
        _require_proofs(plan, launches, {})
    else:
        launches = launches_on_cpus(plan.controllers, with_tf_keras=has_tf_keras, with_torch=plan.torch is not None)
        wheel, was_compiled = build.find_or_make_wheel(plan, rebuild)
        needed = "build" if was_compiled else "cached wheel"
        with build.on_trial(wheel, plan) as variables:
            _require_proofs(plan, launches, variables)
        build.install_wheel(wheel)

    try:
        install_kernels(rebuild)
        loopback_library()
    except UserError as error:  # Training works without them.
        notes.append(str(error))
    try:
        ensure_demo_digits()  # Now, so that the demo needs no network.
    except UserError as error:
        notes.append(str(error))
    front_ends = dict.fromkeys(front_end for launch in launches for front_end in launch.front_ends)
    return SetupResult(plan, require_matching_horovod(), needed, list(front_ends), notes)


def _require_proofs(plan: BuildPlan, launches: list[ProofLaunch], variables: dict[str, str]) -> None:
    say("Training two ranks with different data, which must end with the same, right weight")
    for proof in prove_all(launches, variables):
        if proof.failure is None:
            say(f"  {proof.title}: ok")
            continue
        advice = proof.advice
        if proof.front_end == "torch" and plan.torch and plan.torch.is_newer_than_tried:
            advice = f"Horovod does not work with PyTorch {plan.torch.version}. {TORCH_ADVICE}"
        raise UserError(f"{proof.title} failed, so nothing was installed. {proof.failure}\n{advice}")
