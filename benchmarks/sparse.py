"""Sparse against dense networks, and DLRM against logistic regression. Writes the page reports/sparse.md.

Usage: python -m benchmarks.sparse SCRATCH DELICIOUS CRITEO > sparse.md    (needs 16 GB of memory, and 10 GB there)

Runs that SCRATCH already has are kept.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.common import hvbench_json, markdown_table
from benchmarks.large_corpus import HVBENCH
from hvbench import units
from hvbench.checkpoints.locate import open_checkpoint
from hvbench.data.features import open_features
from hvbench.host.hardware import cpu_name
from hvbench.install.kernels import build_for_this_cpu, library_path
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run

SEEDS, TOP = (1, 2, 3), 5
# Four whole periods of rehash, and in the dense network the same number of warm-up steps.
WARM_UP_STEPS, SPARSE_STEPS, DENSE_STEPS = 5, 100, 12
CRITEO_DENSE = 13


def trained(folder: Path, *arguments: object) -> Path:
    """It also keeps the process's peak memory, which a sampler could miss."""
    if not (peak := folder / "peak-bytes").exists():
        process = subprocess.Popen([*HVBENCH, "train", *map(str, arguments), "--run-dir", folder], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peak.write_text(str(usage.ru_maxrss * 1024))
    return folder


def spread(values: list[float], form: str) -> str:
    return f"{form.format(np.mean(values))} ({form.format(min(values))} to {form.format(max(values))})"


def speed(scratch: Path) -> str:
    def timed(name: str, steps: int, *options: str) -> tuple[np.ndarray, int]:
        run = trained(scratch / name, "amazon-670k", "--steps", WARM_UP_STEPS + steps, *options)
        return read_run(run)[tables.STEPS]["step_s"].to_numpy()[WARM_UP_STEPS:], int((run / "peak-bytes").read_text())

    dense = ("--benchmark", "--set=model.sparse=false")
    found = {
        "Dense, before": timed("dense-before", DENSE_STEPS, *dense),
        "Sparse": timed("sparse", SPARSE_STEPS, "--benchmark"),
        "Dense, after": timed("dense-after", DENSE_STEPS, *dense),
        "Sparse, saving": timed("saving", SPARSE_STEPS, "--set=checkpoint.every_steps=60", "--set=checkpoint.keep=1"),
    }
    rows = [
        [name, len(own), *map(units.duration, (own.mean(), np.median(own), own.max())), units.size(peak_bytes)]
        for name, (own, peak_bytes) in found.items()
    ]
    ratios = sorted(found[name][0].mean() / found["Sparse"][0].mean() for name in found if name.startswith("Dense"))
    return f"""## Speed at Amazon-670K's shape

`amazon-670k` on one rank, on synthetic data with 75 uniform features and 5 uniform labels an example. **A sparse step
is {ratios[0]:.1f} to {ratios[1]:.1f} times as fast as a dense one**, by the mean with its four rehashes.
A rebuild adds only a draw of 6,560 numbers. The dense network has the same sparse input, fused loss and fused Adam, and
oneDNN's matrix products. Only the last run saves, in the background and at its end, and has a dense evaluation; its
longest step copies the weights and moments for the save.

{markdown_table(["Network", "Timed steps", "Mean", "Median", "Longest", "Peak memory"], rows)}
"""


def retrieval(path: Path) -> list[float]:
    """Of each test example's best and best few outputs, the share that the saved tables make active."""
    from hvbench.kernels.compiled import CompiledKernels
    from hvbench.kernels.factors import Vectors
    from hvbench.training.saving.restore import restore, table_variables, weight_variables
    from hvbench.workloads import build_workload

    config = read_run(path).config
    network = build_workload(config, "float32", CompiledKernels(library_path(build_for_this_cpu())))
    restore(open_checkpoint(path), weight_variables(network) | table_variables(network))
    test = open_features(config.model, config.data).splits["test"]
    inputs = network.inputs(test.batch(np.arange(len(test))))
    hidden = Vectors.dense(np.maximum(0, network.layers["layer_0"].of_all(inputs["features"])))
    best = np.argsort(-network.last.of_all(hidden).numpy(), axis=1)[:, :TOP]
    from_tables = network.last.tables.choose(hidden, None, inputs["examples"]).active.numpy()
    everyone = np.tile(np.arange(config.model.classes), (len(test), 1))
    at_random = np.random.default_rng(0).permuted(everyone, axis=1)[:, : from_tables.shape[1]]
    hits = [(active[:, None, :] == best[:, :, None]).any(axis=2) for active in (from_tables, at_random)]
    return [own[:, :top].mean() for top in (1, TOP) for own in hits]


def delicious(scratch: Path, data: Path) -> str:
    def output_layer(settings: str) -> str:
        return f'--set=model.layers=[{{dim=256, activation="relu"}}, {{dim=983, activation="softmax", {settings}}}]'

    options = {
        "Dense": "--set=model.sparse=false",
        "Sparse": "--set=model.sparse=true",
        "Sparse as in Bolt: autotuned, no `random_share`": output_layer("sparsity=0.1"),
        "Sparse with only random neurons beside the labels": output_layer("sparsity=0.1, random_share=0.999"),
    }
    runs = {
        name: [
            trained(scratch / f"delicious-{number}-{seed}", "delicious", "--data", data, "--seed", seed, option)
            for seed in SEEDS
        ]
        for number, (name, option) in enumerate(options.items())
    }
    precision = {
        name: [hvbench_json("report", run)["learning"]["test"]["accuracy"] for run in own] for name, own in runs.items()
    }
    found = [spread(own, "{:.1%}") for own in zip(*map(retrieval, runs["Sparse"]), strict=True)]
    rows = [["Highest-scoring neuron", *found[:2]], [f"The {TOP} highest", *found[2:]]]
    return f"""## Precision and retrieval on Delicious

`delicious` with its last weights, on the whole test set, evaluated densely. Mean and range over {len(SEEDS)} seeds.
The preset's settings were chosen on a fifth of the training set.

{markdown_table(["Network", "Precision@1"], [[name, spread(own, "{:.2%}")] for name, own in precision.items()])}

How often a test example's active tenth of the outputs, chosen without its labels, holds its best neurons:

{markdown_table(["", "From the tables", "At random"], rows)}
"""


def criteo(scratch: Path, data: Path) -> str:
    def features(name: str) -> tuple[list[dict[str, float]], np.ndarray]:
        rows = pd.read_csv(data / name, sep="\t", header=None, dtype=str, keep_default_na=False).to_numpy()
        counts = np.where(rows[:, 1 : 1 + CRITEO_DENSE] == "", "0", rows[:, 1 : 1 + CRITEO_DENSE]).astype(float)
        return [
            {str(column): value for column, value in enumerate(logs)}
            | {f"{column}={token}": 1.0 for column, token in enumerate(row[1 + CRITEO_DENSE :])}
            for row, logs in zip(rows, np.sign(counts) * np.log1p(np.abs(counts)), strict=True)
        ], rows[:, 0].astype(int)

    (train, labels), *held_out = map(features, ("train.csv", "dev.csv", "test.csv"))
    matrix = (encoder := DictVectorizer()).fit_transform(train)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    fits = [LogisticRegression(C=c, max_iter=2000).fit(matrix, labels) for c in (0.003, 0.01, 0.03, 0.1, 0.3, 1)]
    scores = [[fit.decision_function(encoder.transform(own)) for own, _ in held_out] for fit in fits]
    best = max(scores, key=lambda own: roc_auc_score(held_out[0][1], own[0]))
    linear = [f"{roc_auc_score(truth, own):.3f}" for (_, truth), own in zip(held_out, best, strict=True)]
    truth = held_out[1][1]
    draws = np.random.default_rng(0).integers(0, len(truth), (300, len(truth)))
    error = np.std([roc_auc_score(truth[own], best[1][own]) for own in draws])
    runs = [trained(scratch / f"criteo-{seed}", "criteo-dlrm", "--data", data, "--seed", seed) for seed in SEEDS]
    learnt = [hvbench_json("report", run)["learning"] for run in runs]
    dlrm = [spread([own[split]["auc"] for own in learnt], "{:.3f}") for split in ("validation", "test")]
    return f"""## DLRM on Criteo

{len(labels):,} training rows. `criteo-dlrm` with its last weights, over {len(SEEDS)} seeds, beside scikit-learn's
logistic regression on the same logarithms and one-hot ids, with the best of six penalties by validation. With only
{len(truth)} test rows, an AUC has a standard error of {error:.3f}, by the bootstrap.

{markdown_table(["Model", "Validation AUC", "Test AUC"], [["DLRM", *dlrm], ["Logistic regression", *linear]])}
"""


if __name__ == "__main__":
    scratch, tags, clicks = (Path(argument).resolve() for argument in sys.argv[1:])
    print(f"# Sparse networks\n\nMade by `python -m benchmarks.sparse`, on {os.cpu_count()} cores of {cpu_name()}.\n")
    print(speed(scratch), delicious(scratch, tags), criteo(scratch, clicks), sep="\n", end="")
