"""Lightning with its DDP strategy: torchrun --nproc-per-node 2 lightning_fit.py"""

import lightning
import torch
from chores import Dashboard
from clips import Clips, is_affected, option_parser, test_batches
from pace import Pace
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import Classifier

parser = option_parser(__doc__)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--log-ms", type=float, default=0)
parser.add_argument("--log-in-thread", action="store_true")
options = parser.parse_args()


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.classifier = Classifier()

    def training_step(self, batch, batch_index):
        clips, labels = batch
        return cross_entropy(self.classifier(clips), labels)

    def validation_step(self, batch, batch_index):
        clips, labels = batch
        self.log("test_loss", cross_entropy(self.classifier(clips), labels), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.001)

    def train_dataloader(self):
        return DataLoader(Clips(options, self.global_rank), options.batch_size, num_workers=options.workers)

    def val_dataloader(self):
        return DataLoader(test_batches(), batch_size=None)


class Reporter(lightning.Callback):
    def on_train_batch_end(self, trainer, task, outputs, batch, batch_index):
        if (batch_index + 1) % options.accumulate:
            return
        if options.log_ms and is_affected(options, trainer.global_rank):
            dashboard.log(outputs["loss"].item())
        pace.step_ended()


torch.set_num_threads(1)
lightning.seed_everything(0)
dashboard = Dashboard(options.log_ms, options.log_in_thread)
pace = Pace(options.batch_size * options.accumulate)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=1,
    accumulate_grad_batches=options.accumulate,
    val_check_interval=options.evaluate_every * options.accumulate or None,
    limit_val_batches=None if options.evaluate_every else 0,
    use_distributed_sampler=False,
    callbacks=[Reporter()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Task())
if trainer.is_global_zero:
    pace.print()
