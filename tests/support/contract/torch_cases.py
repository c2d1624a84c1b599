"""The contract test's cases for PyTorch."""

from tests.support.contract.case import Case, FrontEnd, Refusal

PROGRAMS = "tests.support.contract.torch_programs"


def trains(scenario, tolerance=1e-5, **options):
    """A function of torch_scenarios.py, which is its own reference when it runs without Horovod."""
    return Case("as_rank", "alone", {"scenario": scenario, **options}, tolerance)


def refuses(message, scenario, **options):
    return Refusal("as_rank", message, {"scenario": scenario, **options})


CASES = {
    "sgd": trains("plain"),
    "adamw": trains("plain", optimizer="adamw"),
    "fused": trains("plain", optimizer="fused"),
    "foreach": trains("plain", optimizer="foreach"),
    "custom_optimizer": trains("plain", optimizer="custom"),
    "unnamed": trains("plain", named=False),
    "fp16_compression": trains("plain", tolerance=1e-3, compression="fp16"),
    "bfloat16": trains("plain", tolerance=1e-2, model="bfloat16"),
    "channels_last": trains("plain", model="convolution"),
    "predivide": trains("plain", gradient_predivide_factor=4.0),
    "sum": trains("summing"),
    "sum_synchronized_twice": trains("summing", synchronizes_twice=True),
    "groups": trains("plain", groups=2, gradient_predivide_factor=4.0),
    "groups_channels_last": trains("plain", model="convolution", groups=1),
    "unused": trains("plain", model="branching"),
    "unused_in_groups": trains("plain", model="branching", groups=2),
    "accumulation": trains("accumulating", passes=3),
    "accumulation_cut_short": trains("accumulating", passes=2, groups=2),
    "accumulation_into_zeros": trains("accumulating", passes=3, set_to_none=False, model="branching"),
    "sparse": trains("plain", model="sparse", optimizer="sparse_adam"),
    "sparse_in_groups": trains("plain", model="sparse", optimizer="momentum", groups=1),
    "sparse_as_dense": trains("plain", model="sparse", optimizer="sparse_adam", sparse_as_dense=True),
    "clipping": trains("clipping"),
    "skip_without_synchronize": trains("clipping", synchronizes=False, largest_norm=None),
    "grad_scaler": trains("scaling"),
    "grad_scaler_fused": trains("scaling", optimizer="fused", unscales=False),
    "grad_scaler_unaware": trains("scaling", synchronizes=False),
    "grad_scaler_unaware_fused": trains("scaling", optimizer="fused", synchronizes=False, unscales=False),
    "closure": trains("with_closure"),
    "lbfgs": trains("with_closure", tolerance=1e-3, optimizer="lbfgs"),
    "scheduler_before_wrapping": trains("scheduled", schedules_first=True),
    "scheduler_after_wrapping": trains("scheduled", schedules_first=False),
    "resumed": trains("resumed"),
    "resumed_fused": trains("resumed", model="convolution", optimizer="fused"),
    "resumed_sparse": trains("resumed", model="sparse", optimizer="momentum"),
    "fine_tuning": trains("fine_tuning"),
    "changing_optimizer": trains("changing_optimizer"),
    "twins": trains("twins"),
    "compiled": trains("compiled"),
    "sync_batch_norm": trains("normalizing", sizes=(6, 6)),
    "sync_batch_norm_uneven": trains("normalizing", sizes=(1, 7), momentum=None),
    "sync_batch_norm_empty": trains("normalizing", sizes=(5, 0), affine=False, track_running_stats=False),
    "process_sets": Case("in_process_sets", "alone_on_first_share"),
    "join": Case("joining", "alone_with_short_share"),
    "elastic_state": Case("elastic", "alone_with_schedule"),
    "clipping_too_early": refuses("Call optimizer.synchronize()", "clipping", synchronizes=False),
    "adasum_on_gloo": refuses("Adasum needs MPI", "plain", op="Adasum"),
    "too_many_passes": refuses("Raise backward_passes_per_step", "accumulating", passes=4),
}

TORCH = FrontEnd(PROGRAMS, CASES, {"HOROVOD_DYNAMIC_PROCESS_SETS": "1"})

ADASUM = Case("as_rank", "alone_with_adasum", {"scenario": "plain", "op": "Adasum", "optimizer": "adamw"})
MPI_CASES = {
    "adasum": ADASUM,
    "adasum_with_grad_scaler": refuses("GradScaler cannot be used", "scaling", op="Adasum", synchronizes=False),
    "unused_in_groups": CASES["unused_in_groups"],
}
TORCH_ON_MPI = FrontEnd(PROGRAMS, MPI_CASES, controller="--mpi")
