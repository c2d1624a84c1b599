"""A compiled model under Lightning: torchrun --nproc-per-node 2 land_lightning.py"""

import argparse
import gc
import threading

import lightning as L
import torch
import torch.nn.functional as F
from imagery import COVERS, Tiles
from landnet import LandNet
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only
from matplotlib.figure import Figure
from pace import Pace
from torch.utils.data import DataLoader

BATCH_SIZE = 32
STEPS_PER_STAGE = 12


class AnnealedNet(LandNet):
    """Its scores grow sharper from stage to stage."""

    def __init__(self, stage_as):
        super().__init__()
        self.stage = torch.zeros(()) if stage_as == "tensor" else 0

    def forward(self, images):
        return super().forward(images) * (1 + self.stage / 20)


class LandCover(L.LightningModule):
    def __init__(self, stage_as):
        super().__init__()
        self.net = AnnealedNet(stage_as)
        self.net.compile(backend="aot_eager")

    def training_step(self, batch, batch_idx):
        images, covers = batch
        logits = self.net(images)
        loss = F.cross_entropy(logits, covers)
        self.log("train/loss", loss)
        return {"loss": loss, "guesses": logits.argmax(dim=1)}

    def on_train_batch_end(self, outputs, batch, batch_idx):
        if self.global_step % STEPS_PER_STAGE == 0:
            self.net.stage += 1

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


class ConfusionPlot(L.Callback):
    def __init__(self, every_n_steps):
        self.every_n_steps = every_n_steps
        self.counts = torch.zeros(COVERS, COVERS)

    @rank_zero_only
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.counts.index_put_((batch[1], outputs["guesses"]), torch.ones(()), accumulate=True)
        if trainer.global_step % self.every_n_steps == 0:
            figure = Figure(figsize=(6, 6))
            figure.subplots().imshow(self.counts)
            figure.savefig("confusion.png", dpi=200, bbox_inches="tight")


class LeakGuard(L.Callback):
    """Frees cycles of objects from a thread of its own, so as to stay out of the loop's way."""

    def __init__(self, period_s, freeze):
        self.period_s = period_s
        self.freeze = freeze
        self.stopped = threading.Event()

    def patrol(self):
        while not self.stopped.wait(self.period_s):
            gc.collect()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if trainer.global_step != 1:  # The compiler's objects exist only after the first step.
            return
        if self.freeze:
            gc.freeze()
        threading.Thread(target=self.patrol, daemon=True).start()

    def on_train_end(self, trainer, pl_module):
        self.stopped.set()


class Stopwatch(L.Callback):
    def __init__(self):
        self.pace = Pace(BATCH_SIZE)

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.pace.step_ended()

    @rank_zero_only
    def on_train_end(self, trainer, pl_module):
        self.pace.print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max_steps", type=int, default=60)
    parser.add_argument("--stage_as", choices=["tensor", "int"], default="tensor")
    parser.add_argument("--plot_every", type=int, default=1000)
    parser.add_argument("--guard_period", type=float, default=600, help="seconds between two collections")
    parser.add_argument("--gc_freeze", action="store_true")
    args = parser.parse_args()

    L.seed_everything(3)
    torch.compiler.config.recompile_limit = 100
    trainer = L.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_steps=args.max_steps,
        logger=CSVLogger("logs"),
        log_every_n_steps=5,
        callbacks=[ConfusionPlot(args.plot_every), LeakGuard(args.guard_period, args.gc_freeze), Stopwatch()],
        enable_checkpointing=False,
    )
    trainer.fit(LandCover(args.stage_as), DataLoader(Tiles(2 * BATCH_SIZE * args.max_steps), BATCH_SIZE))


if __name__ == "__main__":
    main()
