"""Trains on a generated corpus of WMT's size, and compares each rank's memory with that on a small corpus.

Usage: python -m benchmarks.large_corpus SCRATCH_FOLDER    (needs 4 GB there)
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from hvbench.launch.commands import local_launch
from hvbench.units import duration, size

PAIRS = {"small": 30_000, "large": 4_500_000}
CHUNK_PAIRS = 30_000
HVBENCH = [sys.executable, "-m", "hvbench"]


def write_corpus(folder: Path, pairs: int) -> None:
    """Made-up words with Zipf-like frequencies, about 145 bytes a line."""
    dice = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for language in ("en", "de"):
        letters = list("abcdefghijklmnopqrstuvwxyz")
        words = np.array(["".join(dice.choice(letters, dice.integers(2, 9))) for _ in range(50_000)], object)
        with (folder / f"train.{language}").open("w") as file:
            for _ in range(pairs // CHUNK_PAIRS):
                lengths = dice.integers(5, 45, CHUNK_PAIRS)
                text = words[(len(words) ** dice.random(lengths.sum())).astype(int) - 1]
                file.writelines(" ".join(line) + "\n" for line in np.split(text, lengths.cumsum()[:-1]))


def measure(folder: Path, pairs: int) -> None:
    corpus, run = folder / "corpus", folder / "run"
    write_corpus(corpus, pairs)
    started_s = time.monotonic()
    preparing = subprocess.Popen([*HVBENCH, "data", "prepare", corpus, "--preset", "transformer-tiny"])
    _, status, usage = os.wait4(preparing.pid, 0)
    assert status == 0
    prepare_s = time.monotonic() - started_s
    train = ["hvbench", "train", "transformer-tiny", "--data", str(corpus), "--run-dir", str(run), "--steps", "50"]
    command, environment = local_launch(2, train)
    subprocess.run(command, env=environment, check=True)
    report = json.loads(subprocess.check_output([*HVBENCH, "report", run, "--json"]))
    print(
        f"{pairs:,} pairs, {size(sum(file.stat().st_size for file in corpus.iterdir()))}: "
        f"prepared in {duration(prepare_s)} and {size(usage.ru_maxrss * 1024)}; "
        f"the larger rank peaked at {size(report['machines'][0]['rank_memory_peak_bytes'])}, "
        f"and waited {duration(report['step_time']['phases']['input_s'])} a step for input",
        flush=True,
    )


if __name__ == "__main__":
    scratch = Path(sys.argv[1]).resolve()
    os.environ["HVBENCH_CACHE"] = str(scratch / "cache")
    for name, count in PAIRS.items():
        measure(scratch / name, count)
