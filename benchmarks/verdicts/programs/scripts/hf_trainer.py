"""A tiny BERT under the Hugging Face Trainer: torchrun --nproc-per-node 2 hf_trainer.py"""

import argparse
import time

import torch
from pace import Pace
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

TOKENS = 32
VOCABULARY = 500

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=90)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--evaluate-every", type=int, default=0)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--fetch-ms", type=float, default=0, help="the latency of the service that has a batch's labels")
options = parser.parse_args()


def collate(sentences):
    tokens = torch.stack(sentences)
    if options.fetch_ms:
        time.sleep(options.fetch_ms / 1000)
    return {"input_ids": tokens, "labels": tokens[:, 0] % 2}


class Stopwatch(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        pace.step_ended()


torch.set_num_threads(1)
torch.manual_seed(0)
config = BertConfig(
    vocab_size=VOCABULARY,
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=512,
    max_position_embeddings=TOKENS,
)
arguments = TrainingArguments(
    output_dir="output",
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    max_steps=options.steps,
    per_device_train_batch_size=options.batch_size,
    gradient_accumulation_steps=options.accumulate,
    eval_strategy="steps" if options.evaluate_every else "no",
    eval_steps=options.evaluate_every or None,
    dataloader_num_workers=options.workers,
    dataloader_pin_memory=False,
    save_strategy="no",
    logging_steps=30,
    report_to="none",
    disable_tqdm=True,
)
pace = Pace(options.batch_size * options.accumulate)
trainer = Trainer(
    BertForSequenceClassification(config),
    arguments,
    data_collator=collate,
    train_dataset=list(torch.randint(VOCABULARY, (4096, TOKENS))),
    eval_dataset=list(torch.randint(VOCABULARY, (128, TOKENS))),
    callbacks=[Stopwatch()],
)
trainer.train()
if trainer.is_world_process_zero():
    pace.print()
