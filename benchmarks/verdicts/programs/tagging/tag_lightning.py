"""Trains the tagger with Lightning: torchrun --nproc-per-node 2 tag_lightning.py"""

import lightning
import torch
from articles import BATCH_SIZE
from pace import Pace
from tagger_torch import Tagger, article_loader, shared_arguments


class Tagging(lightning.LightningModule):
    def __init__(self, args):
        super().__init__()
        self.args = args
        self.net = Tagger()
        self.pace = Pace(BATCH_SIZE)

    def train_dataloader(self):
        return article_loader(self.args, self.global_rank)

    def training_step(self, batch):
        tokens, topics = batch
        return torch.nn.functional.cross_entropy(self.net(tokens), topics)

    def on_train_batch_end(self, outputs, batch, batch_index):
        self.pace.step_ended()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=3e-4)


def main():
    args = shared_arguments(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(7)
    tagging = Tagging(args)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=args.epochs,
        use_distributed_sampler=False,
        barebones=True,
    )
    trainer.fit(tagging)
    if trainer.is_global_zero:
        tagging.pace.print()


if __name__ == "__main__":
    main()
