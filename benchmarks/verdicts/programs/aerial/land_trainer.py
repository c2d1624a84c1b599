"""A small vision transformer under the Hugging Face Trainer, in one process: python land_trainer.py"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass, field

import numpy as np
from imagery import COVERS, SIDE, survey, to_tensor
from pace import Pace
from torch.utils.data import Dataset
from transformers import (
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    ViTConfig,
    ViTForImageClassification,
)

BATCH_SIZE = 32
TILES_IN_ARCHIVE = 512
# It stands for a vendor's tool, such as nvidia-smi, which takes a while to start.
MEMORY_TOOL = [sys.executable, "-c", "import psutil; print(psutil.virtual_memory().used)"]


@dataclass
class ScriptArguments:
    max_steps: int = 60
    save_steps: int = 1000
    dataloader_num_workers: int = 0
    unpack: bool = field(default=True, metadata={"help": "read the archive's arrays once, before training"})
    memory_steps: int = field(default=50, metadata={"help": "steps between two readings of the memory in use"})


class ArchivedTiles(Dataset):
    def __init__(self, path, count, unpack):
        self.path = path
        self.count = count
        self.unpack = unpack
        self.archive = None

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.archive is None:  # Workers must not share an open file.
            self.archive = dict(np.load(self.path)) if self.unpack else np.load(self.path)
        index %= TILES_IN_ARCHIVE
        pixels, cover = self.archive["pixels"][index], self.archive["covers"][index]
        return {"pixel_values": to_tensor(pixels), "labels": int(cover)}


class MemoryCallback(TrainerCallback):
    def __init__(self, every):
        self.every = every
        self.used_bytes = []

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step % self.every == 0:
            self.used_bytes.append(int(subprocess.check_output(MEMORY_TOOL)))


class PaceCallback(TrainerCallback):
    def __init__(self):
        self.pace = Pace(BATCH_SIZE)

    def on_step_end(self, args, state, control, **kwargs):
        self.pace.step_ended()

    def on_train_end(self, args, state, control, **kwargs):
        self.pace.print()


def main(folder):
    (script_args,) = HfArgumentParser(ScriptArguments).parse_args_into_dataclasses()
    pixels, covers = survey(TILES_IN_ARCHIVE)
    np.savez(f"{folder}/tiles.npz", pixels=pixels, covers=covers)
    config = ViTConfig(
        image_size=SIDE,
        patch_size=16,
        hidden_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=1024,
        num_labels=COVERS,
    )
    training_args = TrainingArguments(
        output_dir=folder,
        use_cpu=True,
        max_steps=script_args.max_steps,
        per_device_train_batch_size=BATCH_SIZE,
        dataloader_num_workers=script_args.dataloader_num_workers,
        save_steps=script_args.save_steps,
        save_total_limit=2,
        logging_steps=10,
        report_to="none",
    )
    trainer = Trainer(
        model=ViTForImageClassification(config),
        args=training_args,
        train_dataset=ArchivedTiles(f"{folder}/tiles.npz", BATCH_SIZE * script_args.max_steps, script_args.unpack),
        callbacks=[MemoryCallback(script_args.memory_steps), PaceCallback()],
    )
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(scratch)
