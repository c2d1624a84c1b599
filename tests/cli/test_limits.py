"""Input past a limit is refused by the real command, with little memory and time."""

import gzip
import resource
import struct
import zipfile

import h5py
import pytest

from tests.support import toy_data
from tests.support.launch import run
from tests.support.made_up_run import write_launch

MEMORY_BYTES, CPU_S = 1_000_000_000, 30


def text(content):
    return lambda path: path.write_text(content)


def holes(size_bytes):
    def write(path):
        with path.open("wb") as file:
            file.truncate(size_bytes)

    return write


def endless_line(path):
    path.write_bytes(gzip.compress(b"a" * 10**7) * 1000)


def many_files(path):
    path.mkdir()
    for number in range(20_001):
        (path / f"{number}.log").write_text("x\n")


def digits_declaring(count):
    def write(path):
        path.mkdir()
        header = struct.pack(">4B3I", 0, 0, 8, 3, count, 28, 28)
        (toy_data.write_digits(path) / "train-images-idx3-ubyte").write_bytes(header + bytes(784))

    return write


def empty_array(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("vars/0", (10**6, 10**5), "f4", chunks=(100, 100))


def zipped_zeros(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.weights.h5", bytes(120_000_000))


def run_with(name, write):
    def make(path):
        path.mkdir()
        (file := write_launch(path, steps=2) / name).unlink()
        write(file)

    return make


def endless_device(path):
    path.symlink_to("/dev/zero")


DEEP_TIMELINE = '[\n{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "x"}},\n{"args": ' + "[" * 10**6
CASES = {
    "large config": ("train", "a.toml", holes(10**10), "larger than 1,000,000 bytes"),
    "nested JSON": ("train", "a.json", text('{"a":' * 10**5), "not a valid JSON config"),
    "nested TOML": ("train", "a.toml", text("a = " + "[" * 10**5), "not a valid TOML config"),
    "long key": ("train", "a.toml", text("a." * 400_000 + "a = 1"), "more than 32 parts"),
    "long quoted key": ("sweep", "a.toml", text('"a" . ' * 150_000 + "a = 1"), "more than 32 parts"),
    "circle": ("train", "a.toml", text('extends = "a.toml"'), "deeper than 16 files"),
    "large log": ("import --run-dir run", "a.log", holes(3 * 10**9), "the limit is 2"),
    "log without lines": ("import --run-dir run", "a.log", holes(19 * 10**8), "a.log"),
    "nested timeline": ("import --run-dir run", "a.json", text(DEEP_TIMELINE), "a.json"),
    "many logs": ("import --run-dir run", "logs", many_files, "more than 20,000 files"),
    "gzip of one line": ("data stats", "a.tsv.gz", endless_line, "longer than 1,000,000 bytes"),
    "large IDX": ("data stats", "digits", digits_declaring(2**31), "the limit is 8,000,000,000"),
    "boasting IDX": ("data stats", "digits", digits_declaring(10**7), "is cut short at 784"),
    "large index": ("checkpoint size", "a.index", holes(10**10), "limit of 256,000,000 bytes"),
    "large list of shards": ("checkpoint size", "a.weights.json", holes(10**10), "limit of 64,000,000 bytes"),
    "array without data": ("checkpoint verify", "a.h5", empty_array, "100 times the file's size"),
    "zip of zeros": ("checkpoint verify", "a.keras", zipped_zeros, "100 times the file's size"),
    "large manifest": ("report", "run", run_with("launch-0/launch.json", holes(10**10)), "limit of 128,000,000"),
    "nested manifest": ("report", "run", run_with("launch-0/launch.json", text("[" * 10**6)), "is damaged"),
    "endless manifest": ("report", "run", run_with("launch-0/launch.json", endless_device), "not a regular file"),
    "endless table": ("report", "run", run_with("launch-0/host-0/cpu.csv", endless_device), "not a regular file"),
    "table without lines": ("report", "run", run_with("launch-0/host-0/cpu.csv", holes(10**10)), "cpu.csv is damaged"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))


@pytest.mark.parametrize(("command", "name", "write", "message"), CASES.values(), ids=CASES)
def test_it_is_refused_under_a_cap(tmp_path, command, name, write, message):
    write(tmp_path / name)
    few_threads = {"OPENBLAS_NUM_THREADS": "1"}  # Each reserves memory.
    errors = run("hvbench", *command.split(), name, cwd=tmp_path, env=few_threads, preexec_fn=cap, status=2).stderr
    assert errors.startswith("Error: ")
    assert message in errors
    assert len(errors) < 1000
