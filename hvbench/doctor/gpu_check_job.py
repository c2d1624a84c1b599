"""The job of `gpu_check`: steps with known parts, under PyTorch's profiler. It runs in a Python without hvbench.

    python gpu_check_job.py DEVICE STEPS REPEATS FOLDER

With 0 repeats it chooses their number itself. It exits with 2 if the device is missing.
"""

import hashlib
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.profiler import record_function

LOADING_S = 0.03
HIDDEN_S = 0.04
EXPOSED_S = 0.06
# The products of one step keep a GPU busy long after the host has launched them and run `hidden_code`.
WORK_S = {"cuda": 0.15, "cpu": 0.02}
WIDTH = {"cuda": 4096, "cpu": 256}


class Batches(torch.utils.data.Dataset):
    def __init__(self, batch: Any, steps: int) -> None:
        self.batch = batch
        self.steps = steps

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, number: int) -> Any:
        time.sleep(LOADING_S)
        return self.batch


class Products(torch.nn.Module):
    def __init__(self, width: int, repeats: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(width, width) / math.sqrt(width))
        self.repeats = repeats

    def forward(self, batch: Any) -> Any:
        values = batch.to(self.weight.device, non_blocking=True) * self.weight
        for _ in range(self.repeats):
            values = torch.tanh(values @ self.weight) + values / 2
        return values.square().mean()


def hidden_code() -> None:
    time.sleep(HIDDEN_S)


def exposed_code() -> None:
    time.sleep(EXPOSED_S)


def repeats_for(device: str) -> int:
    """Each repeat is one product in the forward pass and two in the backward pass."""
    matrix = torch.ones(WIDTH[device], WIDTH[device], device=device)
    products_s = []
    for _ in range(5):
        started_s = time.perf_counter()
        (matrix @ matrix).sum().item()
        products_s.append(time.perf_counter() - started_s)
    return math.ceil(WORK_S[device] / (3 * min(products_s)))


def train(model: Any, batch: Any, steps: int) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    batches = iter(torch.utils.data.DataLoader(Batches(batch, steps), batch_size=None))
    for _ in range(steps):
        with record_function("input"):
            batch = next(batches)
        with record_function("compute"):
            loss = model(batch)
            loss.backward()
        with record_function("update"):
            optimizer.step()
            optimizer.zero_grad()
        with record_function("hidden_code"):
            hidden_code()
        with record_function("read"):
            loss.item()
        with record_function("exposed_code"):
            exposed_code()


def main(device: str, steps: int, repeats: int, folder: Path) -> int:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Without it, cuBLAS does not promise the same bits.
    if device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} in {sys.executable} sees no GPU.", file=sys.stderr)
        return 2
    torch.set_num_threads(1)
    torch.manual_seed(0)
    repeats = repeats or repeats_for(device)
    model = Products(WIDTH[device], repeats).to(device)
    batch = torch.randn(WIDTH[device], pin_memory=device == "cuda")
    with torch.profiler.profile() as profiler:
        train(model, batch, steps)
    profiler.export_chrome_trace(str(folder / "trace.json"))
    bits = model.weight.detach().cpu().view(torch.int32).flatten()
    digest = hashlib.sha256()
    for part in bits.split(1 << 20):
        digest.update(str(part.tolist()).encode())
    (folder / "result.json").write_text(json.dumps({"repeats": repeats, "weights": digest.hexdigest()}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])))
