"""Translating a user's sentences with a saved checkpoint, in one process."""

from hvbench.config.run import RunConfig
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training
from hvbench.terminal import Progress, say
from hvbench.training.choices import choose
from hvbench.training.devices import claim_device
from hvbench.training.restore import choose_checkpoint, restore, weight_variables
from hvbench.training.stored import stored_vocabulary
from hvbench.units import counted
from hvbench.workloads import build_workload
from hvbench.workloads.transformer.model import Transformer
from hvbench.workloads.transformer.translator import Translator


def translate_lines(run: RunDirectory, config: RunConfig, choice: str, lines: list[str]) -> list[str]:
    checkpoint = choose_checkpoint(run, choice)
    vocabulary = stored_vocabulary(run)
    device = claim_device(config, local_rank=0, local_ranks=1)
    choices = choose(config, [device], last_training(run).precision)
    model = build_workload(config, choices.precision, choices.load_kernels(device))
    assert isinstance(model, Transformer)
    restore(checkpoint, weight_variables(model))
    sources = vocabulary.encode(lines)
    if too_long := sum(len(source) + 2 > config.eval.max_length for source in sources):
        say(f"Warning: {counted(too_long, 'line')} will be cut to eval.max_length = {config.eval.max_length} tokens.")
    with Progress("Translating", len(lines)) as progress:
        return Translator(model, vocabulary, config.eval).translate(sources, progress)
