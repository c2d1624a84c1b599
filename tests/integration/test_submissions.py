"""Users' files with AlgoPerf's functions, in the real loop."""

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import sets
from tests.support.submissions import write_submission
from tests.support.toy_data import MICRO_TRANSFORMER, NO_RACE, write_cifar

RETURN = "return optimizer_state, current_param_container, model_state"
BY_GRADIENTS = f"""
_, gradients = workload.gradients(batch)
for name, weight in current_param_container.items():
    weight.assign_sub(0.1 * gradients[name])
{RETURN}"""
TAPE = """
def step(params, batch, rng):
    with tf.GradientTape() as tape:
        logits, state = workload.model_fn(params, batch, model_state, spec.ForwardPassMode.TRAIN, rng, True, 0.0)
        losses = workload.loss_fn(batch["targets"], logits, label_smoothing=0.1)
        loss = losses["summed"] / losses["n_valid_examples"]
    return {name: params[name] - 0.1 * gradient for name, gradient in tape.gradient(loss, params).items()}
"""
BY_TAPE = TAPE + "return optimizer_state, step(current_param_container, batch, rng), model_state"
BY_TAPE_IN_A_GRAPH = f"""{TAPE}
graph = globals().setdefault("GRAPH", tf.function(step, reduce_retracing=True))
return optimizer_state, graph(current_param_container, batch, rng), model_state"""
WAYS = {"gradients": BY_GRADIENTS, "tape": BY_TAPE, "graph": BY_TAPE_IN_A_GRAPH}
ALL_KINDS_OF_STATE = {
    "get_batch_size": "return 16",
    "init_optimizer_state": """
import keras
workload.configure(dropout_rate=0.25)
return {"keras": keras.optimizers.Adam(0.01), "count": 0, "sum": 0, "array": np.zeros(2), "tensor": [tf.zeros([3])],
        "function": print, "nothing": None, "average": dict(model_params), "live": dict(model_params)}""",
    "data_selection": "next(input_queue)\nreturn {key: values[:-1] for key, values in next(input_queue).items()}",
    "update_params": """
loss, gradients = workload.gradients(batch)
state, params = optimizer_state, current_param_container
assert state["count"] == global_step and isinstance(state["count"], int) and state["function"] is print
assert [step for step, _ in eval_results][:1] == [4] * (global_step >= 4)
state["keras"].apply([gradients[name] for name in params], list(params.values()))
state |= {"count": global_step + 1, "sum": state["sum"] + loss, "array": state["array"] + loss}
state["tensor"] = [state["tensor"][0] + tf.random.stateless_normal([3], rng)]
params["output/bias"].assign_add([1e-3 * float(state["sum"] + state["array"][0] + state["tensor"][0][0].numpy())] * 10)
assert state["live"]["output/bias"] is params["output/bias"]
state["average"] = {name: 0.9 * state["average"][name] + 0.1 * params[name] for name in params}
return state, params, model_state""",
}
QUIET = {"monitor.enabled": "false", "precision": "float32"}


@pytest.fixture(scope="module")
def runs(toy_corpus, toy_digits, tmp_path_factory, one_rank, two_ranks):
    folder = tmp_path_factory.mktemp("submissions")
    cifar = write_cifar(tmp_path_factory.mktemp("cifar"))
    text = [
        "transformer-tiny",
        "--data",
        toy_corpus,
        "--steps",
        4,
        *sets(MICRO_TRANSFORMER, QUIET, {"model.dropout": 0}),
    ]
    text += sets({"optimizer.clip_norm": "none", "batch.cpu_pass_tokens": 30})
    digits = ["mnist-mlp", "--data", toy_digits, *sets(QUIET, NO_RACE, {"eval.every_steps": 4})]
    images = ["cifar-resnet18", "--data", cifar, *sets(QUIET, NO_RACE, {"model.width": 2})]

    def own(name, **bodies):
        return ["--submission", write_submission(folder / "code" / name, **bodies)]

    def given(**values):
        return sets({f"optimizer.hyperparameters.{name}": value for name, value in values.items()})

    def rule(name, rate, size, **more):
        return sets(
            {"optimizer.name": name, "schedule.name": "constant", "schedule.learning_rate": rate, "batch.size": size},
            more,
        )

    baseline = {"learning_rate": 0.01, "one_minus_beta1": 0.1, "beta2": 0.99, "weight_decay": 0.1, "warmup_factor": 0.1}
    cosine = {
        "schedule.name": "cosine",
        "schedule.warmup_steps": 2,
        "schedule.decay_steps": 18,
        "optimizer.beta2": 0.99,
    }
    ends = f"if global_step == 5:\n    raise spec.TrainingCompleteError\n{BY_GRADIENTS}"
    slow = "import time\ntime.sleep(0.5)\n"
    slow += "return optimizer_state, {n: 0 * w for n, w in current_param_container.items()}, None"
    alone = [
        ("sgd", [*text, *rule("sgd", 0.1, 12)]),
        ("nadamw", [*digits, "--steps", 20, *rule("nadamw", 0.01, 16, **cosine, **{"optimizer.weight_decay": 0.1})]),
        (
            "baseline",
            [
                *digits,
                "--steps",
                20,
                "--submission",
                "nadamw_baseline",
                *given(**baseline),
                "--set=optimizer.step_hint=20",
            ],
        ),
        ("self-tuning", [*digits, "--steps", 2, "--submission", "nadamw_baseline"]),
        ("adam", [*digits, "--steps", 5, *rule("adamw", 0.01, 1024)]),
        (
            "mnist",
            [
                *digits,
                "--steps",
                5,
                "--submission",
                "mnist_adam",
                *given(learning_rate=0.01, one_minus_beta_1=0.1, epsilon=1e-8),
            ],
        ),
        ("prepared", [*digits, "--steps", 6, *own("prepared", prepare_for_eval=slow)]),
        (
            "float16",
            [
                *digits,
                "--steps",
                12,
                "--submission",
                "template",
                *sets({"precision": "float16", "loss_scale.initial": 2**24}),
            ],
        ),
        (
            "reshaped",
            [
                *digits,
                "--steps",
                2,
                *own("reshaped", update_params="return [1] * (global_step + 1), current_param_container, None"),
            ],
        ),
    ]
    one_rank.train_all(folder, alone)
    stateful = own("stateful", **ALL_KINDS_OF_STATE)
    on_two = [(way, [*text, *own(way, get_batch_size="return 12", update_params=body)]) for way, body in WAYS.items()]
    on_two += [
        ("whole", [*digits, "--steps", 10, *stateful]),
        ("resumed", [*digits, "--steps", 5, *stateful]),
        ("resumed", ["mnist-mlp", "--steps", 10, "--resume", *stateful]),
        ("ends", [*digits, *own("ends", update_params=ends)]),
        (
            "cifar",
            [
                *images,
                "--steps",
                30,
                "--submission",
                "cifar_nesterov",
                *given(learning_rate=0.1, momentum=0.9, warmup_epochs=1, num_epochs=20, l2=5e-4),
            ],
        ),
        ("cifar-by-tape", [*images, "--steps", 2, *own("cifar-by-tape", update_params=BY_TAPE)]),
    ]
    two_ranks.train_all(folder, on_two)
    return folder


def steps_of(path):
    return read_run(path)[tables.STEPS].query("rank == 0")


def distance(cli, *paths):
    return cli.json("checkpoint", "diff", *paths)["max_abs_difference"]


@pytest.mark.parametrize("way", WAYS)
def test_on_two_ranks_with_uneven_sentences_it_equals_the_rule_on_one(runs, cli, way):
    assert distance(cli, runs / "sgd", runs / way) < 1e-5
    ours, rules = steps_of(runs / way), steps_of(runs / "sgd")
    assert ours["global_loss"].tolist() == pytest.approx(rules["global_loss"].tolist(), rel=1e-5)
    assert set(ours["exchanged_bytes"]) == {4 * read_run(runs / way).last.parameters}
    assert ours["learning_rate"].isna().all()
    assert ours["flops"].notna().all() == (way == "gradients")
    answers = {answer["id"]: answer["answer"] for answer in cli.json("report", runs / way)["answers"]}
    assert "The submission sets it" in answers["learning_rate"]


def test_the_shipped_submissions_equal_their_rules(runs, cli):
    assert distance(cli, runs / "nadamw", runs / "baseline") < 1e-4
    assert distance(cli, runs / "adam", runs / "mnist") < 1e-4
    config = read_run(runs / "self-tuning").config
    assert (config.model.dropout, config.batch.size, config.optimizer.step_hint) == (0.1, 16, 7813)
    losses = steps_of(runs / "cifar")["global_loss"]
    assert losses.iloc[-1] < 0.8 * losses.iloc[0]


def test_all_kinds_of_state_survive_a_resume(runs, cli):
    assert cli.json("checkpoint", "diff", runs / "whole", runs / "resumed", "--all")["identical"]
    assert set(steps_of(runs / "whole")["examples"]) == {7}
    assert (runs / "whole/launch-0/submission.py").read_text() == (runs / "code/stateful/submission.py").read_text()


def test_a_resume_runs_no_code_unasked_and_loses_no_state_unsaid(runs, one_rank):
    resume = ["train", "mnist-mlp", "--run-dir", runs / "reshaped", "--resume", "--steps", 3]
    assert "If you trust it, add --submission" in one_rank(*resume, status=2).stderr
    assert "Make all of them in init" in one_rank(*resume, "--submission", runs / "code/reshaped", status=2).stderr


def test_prepare_for_eval_is_on_the_clock_and_replaces_the_weights(runs):
    steps, scores = steps_of(runs / "prepared"), read_run(runs / "prepared")[tables.EVALUATIONS]
    assert steps["update_s"].iloc[[3, 5]].min() >= 0.5
    assert [steps["loss"].iloc[4], *scores["loss"]] == pytest.approx([2.302585] * 4)


def test_it_can_end_the_run_and_an_overflow_skips_its_update(runs):
    ended = read_run(runs / "ends")
    assert ended.last.status == "complete"
    assert ended[tables.EVALUATIONS]["step"].max() == 6
    steps = steps_of(runs / "float16")
    assert steps["skipped"].iloc[0] == 1
    assert steps["skipped"].iloc[-1] == 0
    assert steps["loss"].iloc[-1] < steps["loss"].iloc[0]


def test_model_fn_updates_batch_norm(runs):
    from hvbench.checkpoints.locate import open_checkpoint

    assert abs(open_checkpoint(runs / "cifar-by-tape").read("weights/stem/batch_norm/mean")).max() > 0


@pytest.mark.parametrize(
    ("ranks", "bodies", "message"),
    [
        (
            2,
            {"update_params": f"import horovod.tensorflow as hvd\n1 / (1 - hvd.rank())\n{BY_GRADIENTS}"},
            "ZeroDivisionError",
        ),
        (
            2,
            {"update_params": f"current_param_container['output/bias'].assign(np.random.rand(10))\n{RETURN}"},
            "different weights",
        ),
        (2, {"get_batch_size": "return 7"}, "2 ranks cannot share evenly"),
        (1, {"update_params": "hyperparameters.rate"}, "--set optimizer.hyperparameters.rate=VALUE"),
        (1, {"update_params": "pass"}, "must return (optimizer_state, params, model_state)"),
    ],
    ids=["one rank fails", "ranks drift", "uneven batch", "no hyperparameters", "no result"],
)
def test_a_submissions_mistake_is_named(toy_digits, tmp_path, one_rank, two_ranks, ranks, bodies, message):
    file = write_submission(tmp_path / "code", **bodies)
    arguments = ["mnist-mlp", "--data", toy_digits, "--steps", 3, "--run-dir", tmp_path / "run", "--submission", file]
    job = two_ranks if ranks == 2 else one_rank
    errors = job("train", *arguments, status=None).stderr
    (line, *_) = [line for line in errors.splitlines() if message in line]
    assert str(file) in line
    assert ranks > 1 or "Traceback" not in errors
