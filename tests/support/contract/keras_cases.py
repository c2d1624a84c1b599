"""The contract test's cases for Keras 3 and tf_keras. Their options are the fields of `keras_recipe.Recipe`."""

from tests.support.contract.case import RANKS, Case, FrontEnd, Refusal

PROGRAMS = "tests.support.contract.keras_programs"


def fit(reference="one_process_loop", tolerance=1e-5, **options):
    return Case("fit", reference, options, tolerance)


def loop(program, **options):
    return Case(program, "one_process_loop", options)


TWO_PASSES = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}

# These run with Keras 3's optimizers, with tf_keras's, and with tf_keras's legacy ones.
EVERY_OPTIMIZER = {
    "fit": fit(model="unbuilt", compile={"experimental_run_tf_function": False}),
    "clipping": fit(settings={"global_clipnorm": 0.5}),
    "passes-adam": fit(optimizer="Adam", horovod=TWO_PASSES),
    "sparse": fit(model="embedding", horovod={"groups": 2, "gradient_predivide_factor": 4.0}),
    "custom-step": fit(model="custom_step"),
    "overflow-scaling-outside": fit("one_process_fit", loss_scaling="outside", overflows=True),
    "overflow-scaling-inside": fit("one_process_fit", loss_scaling="inside", overflows=True, horovod=TWO_PASSES),
    "rate-callbacks": Case("fit_with_changing_rate", "one_process_with_changing_rate"),
    "load-h5": Case("resume_on_the_first_rank", "one_process_twice", {"suffix": ".h5"}),
    "optimizer-loop-sum": loop("optimizer_loop", horovod={"op": "Sum"}, loss_factor=RANKS),
    "local-layer-fit": Case("fit_with_a_local_head", "one_process_with_a_head_for_each_rank"),
    "elastic-state": loop("elastic_loop"),
}

EITHER_KERAS = {
    "horovod.keras": Case("fit_with_changing_rate", "one_process_with_changing_rate", {"front_end": "horovod.keras"}),
    "fp16-compression": fit(horovod={"compression": "fp16", "groups": "kernels"}, tolerance=1e-3),
    "passes-summed": fit(horovod={"backward_passes_per_step": 2}, compile={"steps_per_execution": 3}, loss_factor=2),
    "sparse-as-dense": fit(model="embedding", horovod={"sparse_as_dense": True, **TWO_PASSES}),
    "decay-and-ema": fit("one_process_fit", settings={"weight_decay": 0.5, "use_ema": True, "ema_momentum": 0.5}),
    "eager": fit(model="unbuilt", horovod=TWO_PASSES, compile={"run_eagerly": True}),
    "mixed-float16": fit("one_process_fit", policy="mixed_float16", overflows=True, tolerance=5e-3),
    "bfloat16": fit(policy="bfloat16", tolerance=5e-3),
    "normalization-fit": fit(model="normalized"),
    "normalization-uneven": loop("tape_loop", model="normalized", first_rank_examples=3, eager=True),
    "load-keras": Case("resume_on_the_first_rank", "one_process_twice", {"model": "normalized"}),
    "wrap-loaded": Case("resume_by_wrapping_a_loaded_optimizer", "one_process_twice"),
    "tape": loop("tape_loop", horovod={"groups": "kernels"}),
    "tape-eager-sparse": loop("tape_loop", model="embedding", eager=True),
    "local-layer-tape": Case("tape_loop_with_a_local_head", "one_process_with_a_head_for_each_rank"),
    "missing-gradients": Case("step_with_missing_gradients", "one_process_with_missing_gradients"),
    "process-set": loop("fit_in_a_process_set"),
    "elastic-variables": loop("elastic_variables", eager=True),
    "elastic-fit": loop("elastic_fit"),
    "xla-fit": Refusal("fit", "under jit_compile=True", {"compile": {"jit_compile": True}}),
    "xla-tape": Refusal("tape_loop", "under jit_compile=True", {"compile": {"jit_compile": True}}),
    "adasum": Refusal("fit", "Adasum", {"horovod": {"op": "Adasum"}}),
    "models-differ": Refusal("fit_models_that_differ", "shapes of their variables"),
}

ONLY_KERAS_3 = {
    "xla-auto": loop("fit_where_keras_sees_a_gpu"),
    "keras-accumulation": fit(settings={"gradient_accumulation_steps": 2}),
}

LEGACY_OPTIMIZERS = {
    f"legacy-{name}": Case(case.program, case.reference, {**case.options, "legacy": True}, case.tolerance)
    for name, case in EVERY_OPTIMIZER.items()
}

ENVIRONMENT = {"HOROVOD_DYNAMIC_PROCESS_SETS": "1"}

KERAS_3 = FrontEnd(PROGRAMS, EVERY_OPTIMIZER | EITHER_KERAS | ONLY_KERAS_3, ENVIRONMENT | {"TF_USE_LEGACY_KERAS": "0"})
TF_KERAS = FrontEnd(
    PROGRAMS, EVERY_OPTIMIZER | EITHER_KERAS | LEGACY_OPTIMIZERS, ENVIRONMENT | {"TF_USE_LEGACY_KERAS": "1"}
)
