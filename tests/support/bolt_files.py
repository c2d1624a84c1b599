"""Small Bolt configs, and data that they can learn."""

import numpy as np

SPARSE = """job = "Toy tags"
[dataset]
train_data = "toy/train.txt"
test_data = "toy/test.txt"
format = "svm"
input_dim = 4000
max_test_batches = 2
[params]
loss_fn = "CategoricalCrossEntropyLoss"
train_metrics = ["categorical_accuracy"]
test_metrics = ["categorical_accuracy"]
learning_rate = 0.02
epochs = 3
batch_size = 16
rehash = 128
rebuild = 640
[[layers]]
dim = 32
activation = 'ReLU'
[[layers]]
dim = 2000
activation = 'Softmax'
sparsity = 0.02
hashes_per_table = 2
num_tables = 32
reservoir_size = 16
range_pow = 6
"""
DLRM = """job = "Toy clicks"
[dataset]
train_data = "toy/train.tsv"
test_data = "toy/test.tsv"
format = "click"
dense_features = 2
categorical_features = 3
[params]
loss_fn = "CategoricalCrossEntropyLoss"
train_metrics = []
test_metrics = ["categorical_accuracy"]
learning_rate = 0.01
epochs = 2
batch_size = 16
use_auc = true
[embedding_layer]
num_embedding_lookups = 2
lookup_size = 4
log_embedding_block_size = 14
[[bottom_mlp_layers]]
dim = 50
activation = "ReLU"
sparsity = 0.2
use_default_sampling = true
[[bottom_mlp_layers]]
dim = 4
activation = "ReLU"
[[top_mlp_layers]]
dim = 16
activation = "ReLU"
[[top_mlp_layers]]
dim = 2
activation = "Softmax"
"""
REGRESSION = """[dataset]
train_data = "toy/train.csv"
test_data = "toy/test.csv"
format = "csv"
delimeter = ";"
input_dim = 2
[params]
loss_fn = "meansquarederror"
test_metrics = ["weighted_mean_absolute_percentage_error"]
learning_rate = 0.05
epochs = 4
batch_size = 16
[[layers]]
dim = 1
activation = "linear"
"""
EXAMPLES = {"train": 640, "test": 100}


def write_bolt_files(folder):
    dice = np.random.RandomState(0)
    (folder / "toy").mkdir()
    for split, count in EXAMPLES.items():
        kinds, points = dice.randint(0, 20, count), dice.rand(count, 2)
        lines = {
            "txt": (f"{100 * k},{100 * k + 1} {k}:3 {k + 20}:2 {dice.randint(40, 4000)}:0.3" for k in kinds),
            "tsv": (f"{k % 2}\t{dice.randint(99)}\t\t{k:07x}a\t\t{dice.randint(5):08x}" for k in kinds),
            "csv": (f"{3 * x - y + 2:.4f};{x:.4f};{y:.4f}" for x, y in points),
        }
        for ending, own in lines.items():
            (folder / f"toy/{split}.{ending}").write_text("".join(f"{line}\n" for line in own))
    for name, text in (("sparse", SPARSE), ("dlrm", DLRM), ("regression", REGRESSION)):
        (folder / f"{name}.txt").write_text(text)
    return folder
