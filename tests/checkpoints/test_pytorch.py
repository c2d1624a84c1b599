"""PyTorch's checkpoints, written by PyTorch itself, and damaged and hostile ones made from them."""

import argparse
import copy
import json
import os
import pickle
import struct
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

from hvbench import inert_pickle
from hvbench.checkpoints import compare
from hvbench.checkpoints.describe import size_of
from hvbench.checkpoints.locate import open_checkpoint
from hvbench.errors import UserError
from tests.support.launch import run

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
nn = torch.nn

PARAMETERS = 50 * 8 + 8 * 8 + 8 + 2 * 8
BUFFER_BYTES = 2 * 8 * 4 + 8
BOTH_FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        self.head = nn.Linear(8, 50, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.body(self.embedding(ids)))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.arange(6)).square().mean().backward()
        optimizer.step()
    return model, optimizer


@pytest.fixture
def saved(tmp_path):
    def save(value, name="saved.pt", zipped=True, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=zipped, **options)
        return tmp_path / name

    return save


@pytest.fixture
def inspect(cli):
    def inspect(path):
        found = cli.json("checkpoint", "inspect", path)
        assert sum(found["bytes_by_role"].values()) == found["total_bytes"]
        assert min(found["bytes_by_role"].values()) >= 0
        return found

    return inspect


def roles(found):
    return {role: count for role, count in found["bytes_by_role"].items() if count and role != "other"}


def untied(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items() if name != "head.weight"}


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_state_dict_and_a_whole_module_have_the_parameters_that_pytorch_counts(
    trained, saved, inspect, zipped, protocol
):
    model, _ = trained
    assert sum(parameter.numel() for parameter in model.parameters()) == PARAMETERS
    for value in (model.state_dict(), model):
        found = inspect(saved(value, zipped=zipped, pickle_protocol=protocol))
        assert (found["format"], found["parameters"], found["step"]) == ("PyTorch", PARAMETERS, None)
        assert roles(found) == {"weights": 4 * PARAMETERS, "buffer": BUFFER_BYTES}
        shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
        assert {tensor["name"]: tensor["shape"] for tensor in found["tensors"]} == shapes
        assert "leaves out 400 values" in found["explanation"]


@BOTH_FORMATS
@pytest.mark.parametrize(("counters", "step", "epoch"), [({"iter_num": 70}, 70, None), ({"epoch": 2}, 3, 2)])
@pytest.mark.parametrize("as_objects", [False, True])
def test_a_training_checkpoint_with_all_that_people_put_into_one(
    trained, saved, inspect, zipped, counters, step, epoch, as_objects
):
    model, optimizer = trained
    average = copy.deepcopy(model)
    everything = {
        "adam": optimizer if as_objects else optimizer.state_dict(),
        "model": model if as_objects else model.state_dict(),
        "model_ema": average if as_objects else average.state_dict(),
        "args": argparse.Namespace(steps=999, betas=(0.9, 0.99), tags={"a"}),
        "rng_state": torch.get_rng_state(),
        "numpy_state": np.random.get_state(),
        "losses": [torch.tensor(1.0), torch.tensor(0.5)],
        "class_weights": torch.ones(50),
        (1, 2): bytearray(3),
    }
    found = inspect(saved(everything | counters, "checkpoint.pth.tar", zipped))
    assert (found["parameters"], found["step"], found["epoch"]) == (PARAMETERS, step, epoch)
    assert roles(found) == {
        "weights": 4 * PARAMETERS,
        "buffer": BUFFER_BYTES,
        "weights_copy": 4 * PARAMETERS + BUFFER_BYTES,
        "optimizer_slot": 8 * PARAMETERS,
    }


def test_an_average_alone_is_the_model_and_so_are_two_networks_and_layers_with_odd_names(trained, saved, inspect):
    state = untied(trained[0])
    assert inspect(saved({"model": None, "ema": state}))["parameters"] == PARAMETERS
    assert inspect(saved({"generator": state, "critic": untied(trained[0])}))["parameters"] == 2 * PARAMETERS
    layers = {"ema": nn.Linear(3, 7), "score": nn.Linear(2, 2), "opt": nn.Linear(4, 2), "scaler": nn.Linear(1, 1)}
    for value in (nn.ModuleDict(layers).state_dict(), nn.ModuleDict(layers)):
        assert inspect(saved(value))["parameters"] == 28 + 6 + 10 + 2


@BOTH_FORMATS
def test_views_count_each_stored_value_once_and_are_read_as_pytorch_reads_them(saved, inspect, zipped):
    flat, fused, large = torch.arange(24.0), torch.arange(12.0).reshape(3, 4), torch.arange(10_000.0)
    state = {"a": flat[:10], "b": flat[10:].view(2, 7), "b_transposed": flat[10:].view(2, 7).T, "across": flat[8:12]}
    state |= {"left": fused[:, :2], "right": fused[:, 2:], "left_again": fused[:, :2]}
    state |= {"slice": large[5:8], "broadcast": torch.ones(1).expand(9, 9), "scalar": torch.tensor(2.0)}
    path = saved(state, zipped=zipped)
    found = inspect(path)
    assert found["parameters"] == 24 + 12 + 3 + 1 + 1
    assert "40 kB belong to no tensor" in found["explanation"]
    checkpoint = open_checkpoint(path)
    for name, tensor in state.items():
        assert checkpoint.read(name).tolist() == tensor.tolist()


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_every_type(saved, inspect, cli, tmp_path, name):
    types = ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint8", "complex64"]
    state = {kind: torch.arange(6.0).reshape(2, 3).to(getattr(torch, kind)) for kind in [*types, "int64", "bool"]}
    state["empty"] = torch.zeros(0, 3)
    if name.endswith(".pt"):
        saved(state, name)
    else:
        safetensors.save_file(state, tmp_path / name, {"step": "12"})
    found = inspect(tmp_path / name)
    assert found["parameters"] == 6 * len(types)
    assert found["step"] == (None if name.endswith(".pt") else 12)
    assert {tensor["name"]: tensor["bytes"] for tensor in found["tensors"]} == {k: v.nbytes for k, v in state.items()}
    checkpoint = open_checkpoint(tmp_path / name)
    for kind in types:
        assert (checkpoint.read(kind).dtype.name, checkpoint.read(kind).tolist()) == (kind, [[0, 1, 2], [3, 4, 5]])
    assert cli.json("checkpoint", "verify", tmp_path / name)["ok"]
    halves = saved(dict.fromkeys(types, state["bfloat16"]))
    assert cli.json("checkpoint", "diff", tmp_path / name, halves)["max_abs_difference"] == 0


@pytest.mark.filterwarnings("ignore")
def test_quantised_scripted_and_subclassed_tensors(saved, inspect, tmp_path):
    model = nn.Sequential(nn.Linear(8, 4))
    quantised = torch.ao.quantization.quantize_dynamic(
        model, {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    )
    found = inspect(saved(quantised.state_dict()))
    assert (found["parameters"], found["bytes_by_role"]["weights"]) == (36, 32 + 4 * 4)
    torch.jit.trace(model, torch.ones(1, 8)).save(tmp_path / "scripted.pt")
    assert inspect(tmp_path / "scripted.pt")["parameters"] == 36
    tagged = torch.ones(5)
    tagged.note = "pickled another way"
    assert inspect(saved({"weight": tagged}))["parameters"] == 5


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
def test_what_lightning_and_the_hugging_face_trainer_really_write(inspect, tmp_path):
    lightning = pytest.importorskip("lightning")
    transformers = pytest.importorskip("transformers")

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, ids):
            return self.net(ids).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    callbacks = [lightning.pytorch.callbacks.WeightAveraging()]
    trainer = lightning.Trainer(
        max_steps=4, default_root_dir=tmp_path, logger=False, accelerator="cpu", callbacks=callbacks
    )
    trainer.fit(Task(), torch.utils.data.DataLoader(torch.arange(8), batch_size=4))
    found = inspect(tmp_path / "checkpoints")
    assert (found["parameters"], found["step"], roles(found)["optimizer_slot"]) == (PARAMETERS, 4, 8 * PARAMETERS)

    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 20, "n_positions": 8}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    arguments = transformers.TrainingArguments(tmp_path / "out", max_steps=10, save_steps=5, use_cpu=True, report_to=[])
    examples = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    transformers.Trainer(model, arguments, train_dataset=examples).train()
    parameters = model.num_parameters()
    found = inspect(tmp_path / "out")
    assert (found["parameters"], found["step"]) == (parameters, 10)
    assert roles(found) == {"weights": 4 * parameters, "optimizer_slot": 8 * parameters}
    model.save_pretrained(tmp_path / "shards", max_shard_size=1000)
    assert len(inspect(tmp_path / "shards")["files"]) > 2
    assert inspect(tmp_path / "shards")["parameters"] == parameters


def test_a_trainers_folders_with_shards(trained, saved, inspect, cli, tmp_path):
    model, optimizer = trained
    state = untied(model)
    shard_of = {name: f"model-0000{1 + place % 2}-of-00002.safetensors" for place, name in enumerate(state)}
    for step in (1000, 500):
        folder = saved(optimizer.state_dict(), f"checkpoint-{step}/optimizer.pt").parent
        saved({"cpu": torch.get_rng_state()}, f"checkpoint-{step}/rng_state.pth")
        saved(argparse.Namespace(max_steps=5), f"checkpoint-{step}/training_args.bin")
        saved(state, f"checkpoint-{step}/pytorch_model.bin")
        for shard in set(shard_of.values()):
            safetensors.save_file({name: state[name] for name in state if shard_of[name] == shard}, folder / shard)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    found = inspect(tmp_path)
    assert (found["path"], found["step"], len(found["files"])) == (str(tmp_path / "checkpoint-1000"), 1000, 7)
    assert roles(found) == {"weights": 4 * PARAMETERS, "buffer": BUFFER_BYTES, "optimizer_slot": 8 * PARAMETERS}
    assert "not counted: pytorch_model.bin." in found["explanation"]
    assert roles(inspect(folder / "optimizer.pt")) == {"optimizer_slot": 8 * PARAMETERS}
    assert roles(inspect(folder / "rng_state.pth")) == {}
    first, second = (folder / shard for shard in sorted(set(shard_of.values())))
    assert (inspect(second)["format"], inspect(second)["parameters"]) == ("safetensors", PARAMETERS)
    (folder / "model.safetensors.index.json").unlink()
    assert inspect(second)["parameters"] == PARAMETERS
    (folder / "trainer_state.json").write_text('{"global_st')
    assert "trainer_state.json is damaged" in cli.error("checkpoint", "size", folder)
    first.unlink()
    for path in (second, folder):
        assert f"{first} is missing" in cli.error("checkpoint", "size", path)


def test_the_newest_of_a_folder_is_found_by_its_step_or_else_its_name(trained, saved, inspect, tmp_path):
    state = trained[0].state_dict()
    for name, step in (("a/last.ckpt", 30), ("a/epoch=1-step=20.ckpt", 20), ("a/best.pt", 10)):
        saved({"state_dict": state, "global_step": step}, name)
    for name in ("b/model_10.pt", "b/model_9.pt"):
        saved(state, name)
    saved(torch.ones(3), "b/predictions.pt")
    (tmp_path / "b/train.bin").write_bytes(bytes(100))
    assert inspect(tmp_path / "a")["step"] == 30
    assert inspect(tmp_path / "b")["path"] == str(tmp_path / "b/model_10.pt")


def test_a_folder_of_ranks_parts_is_refused_and_not_taken_for_a_series(saved, cli, tmp_path):
    for rank in range(2):
        saved({"weight": torch.ones(3)}, f"ranks/mp_rank_0{rank}_model_states.pt")
    assert "a file for each rank" in cli.error("checkpoint", "size", tmp_path / "ranks")
    (tmp_path / "__0_0.distcp").write_bytes(saved(torch.ones(3), "ranks/part.pt").read_bytes())
    for path in (tmp_path, tmp_path / "__0_0.distcp"):
        assert "dcp_to_torch" in cli.error("checkpoint", "size", path)


def test_verify_and_diff_read_the_values_and_nothing_is_written(trained, saved, cli, tmp_path):
    state = untied(trained[0])
    whole = saved({"model": {f"module.{name}": tensor for name, tensor in state.items()}, "step": 3}, "whole.pt")
    safetensors.save_file(state, tmp_path / "bare.safetensors")
    assert cli.json("checkpoint", "diff", whole, tmp_path / "bare.safetensors")["identical"]
    assert "is whole" in cli.text("checkpoint", "verify", whole)
    assert "no checksums" in cli.text("checkpoint", "verify", tmp_path / "bare.safetensors")
    moved = saved(state | {"body.1.running_var": state["body.1.running_var"] + 2})
    assert cli.json("checkpoint", "diff", whole, moved)["max_abs_difference"] == pytest.approx(2)
    diverged = saved({"weight": torch.tensor([1, torch.nan]), "mask": torch.tensor([0, -torch.inf])})
    assert cli.error("checkpoint", "verify", diverged) == "Error: weight has 1 values that are NaN or infinite.\n"
    for arguments in (["export", whole], ["average", whole, moved]):
        assert "nothing that PyTorch could load" in cli.error("checkpoint", *arguments, "-o", tmp_path / "out.npz")
    values = state["body.0.bias"].numpy().tobytes()
    whole.write_bytes(whole.read_bytes().replace(values, bytes(len(values))))
    assert "checksum" in cli.error("checkpoint", "verify", whole)


def test_an_archive_without_checksums_and_one_that_was_compressed(saved, inspect, cli, tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        assert "no checksums" in cli.text("checkpoint", "verify", saved({"weight": torch.ones(9)}))
    finally:
        torch.serialization.set_crc32_options(True)
    plain = saved({"weight": torch.ones(10_000)})
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    assert inspect(tmp_path / "small.pt")["parameters"] == 10_000
    assert cli.json("checkpoint", "diff", plain, tmp_path / "small.pt")["identical"]


def test_neither_pytorch_nor_the_tensors_are_loaded(saved):
    path = saved({"weight": torch.zeros(5_000_000)})
    tracemalloc.start()
    try:
        assert size_of(open_checkpoint(path)).parameters == 5_000_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    program = "import sys; sys.modules.update(torch=None, safetensors=None); from hvbench.cli.main import main; main()"
    assert "5,000,000 parameters" in run(sys.executable, "-c", program, "checkpoint", "size", path).stdout


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
def test_any_cut_is_named_and_no_changed_byte_ends_in_a_traceback(saved, tmp_path, kind):
    state = nn.BatchNorm1d(2, track_running_stats=False).state_dict()
    path = saved({"model": state, "step": 1}, zipped=kind == "zip")
    if kind == "safetensors":
        safetensors.save_file(state, path)
    content = path.read_bytes()

    def faults(damaged):
        path.write_bytes(damaged)
        try:
            checkpoint = open_checkpoint(path)
            size_of(checkpoint)
            return compare.verify(checkpoint)
        except UserError as error:
            return [str(error)]

    assert faults(content) == []
    for place in range(0, len(content), 7):
        assert str(path) in faults(content[:place])[0]
        faults(content[:place] + bytes([content[place] ^ (1 << place % 8)]) + content[place + 1 :])


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@BOTH_FORMATS
def test_nothing_that_the_pickle_names_is_run(saved, inspect, tmp_path, zipped):
    path = saved({"weight": torch.ones(4), "hook": MakesAFolder(tmp_path / "made")}, zipped=zipped)
    assert inspect(path)["parameters"] == 4
    assert not (tmp_path / "made").exists()


DOUBLED = b"q\x00h\x00\x86"
"""Makes a pair of the last thing, so that 90 of these are a tree with 2**90 leaves."""


@pytest.mark.parametrize(
    ("instructions", "outcome"),
    [
        (b"N" + DOUBLED * 90, "no model weights"),
        (b"}N" + DOUBLED * 90 + b"Ns", "no model weights"),
        (b"\x8f(N" + DOUBLED * 90 + b"\x90", "no model weights"),
        (b"]q\x00h\x00a", "no model weights"),
        (b"Nr\xff\xff\xff\x7f", "no model weights"),
        (b"N" + b"\x85" * 50_000, "nested too deeply"),
        (b"]" * 100_001, "limits for its pickle"),
        (b"\x96" + struct.pack("<Q", 1 << 40), "limits for its pickle"),
        (b"\x95" + struct.pack("<Q", 1 << 40), "limits for its pickle"),
        (b"(ios\ngetcwd\n", "Nothing of it was run"),
        (b"cos\ngetcwd\n}b", "damaged"),
        (b"ctorch._utils\n_rebuild_tensor_v2\n)R", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_pickles(cli, tmp_path, monkeypatch, instructions, outcome):
    monkeypatch.setattr(inert_pickle, "MAX_INSTRUCTIONS", 100_000)
    with zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + instructions + b".")
    ended = cli("checkpoint", "size", tmp_path / "a.pt")
    assert outcome in ended.out + ended.err


def with_header(**entries):
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header + bytes(8)


def entry(shape, start, stop, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (struct.pack("<Q", 1 << 31) + b'{"a"', "header claims 2,147,483,648 bytes"),
        (struct.pack("<Q", 100_000) + b'{"a":' + b"[" * 99_995, "no list of tensors"),
        (with_header(a=entry([1 << 40], 0, 1 << 42)), "is cut short"),
        (with_header(a=entry([1 << 40], 0, 8)), "do not fit its shape"),
        (with_header(a=entry([-1, -2], 0, 8)), "impossible"),
        (with_header(a=entry([2], 0, 8), b=entry([2], 0, 8)), "overlap"),
        (with_header(a=entry([1], 0, 4)), "goes on after"),
        (with_header(a=entry([2], 0, 8, "F33")), "the type F33 is unknown"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (pickle.dumps({"weight": [1.0]}), "neither torch.save nor safetensors"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_what_they_claim(cli, tmp_path, content, cause):
    (tmp_path / "a.safetensors").write_bytes(content)
    for command in ("size", "verify"):
        assert cause in cli.error("checkpoint", command, tmp_path / "a.safetensors")
