"""Translating a user's sentences with a saved checkpoint, in one process."""

import itertools
import re

from hvbench.config.run import RunConfig
from hvbench.data.token_pairs import MARKS
from hvbench.data.vocabulary import Vocabulary
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training
from hvbench.terminal import Progress, say
from hvbench.training.auto_settings import choose
from hvbench.training.devices import claim_device
from hvbench.training.saving.restore import choose_checkpoint, restore, weight_variables
from hvbench.training.stored_config import stored_vocabulary
from hvbench.units import counted
from hvbench.workloads import build_workload
from hvbench.workloads.transformer.model import Transformer
from hvbench.workloads.transformer.translator import Translator

_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+")


def translate_lines(run: RunDirectory, config: RunConfig, choice: str, lines: list[str]) -> list[str]:
    """One translation for each line. `choice` is the value of --checkpoint."""
    checkpoint = choose_checkpoint(run, choice)
    vocabulary = stored_vocabulary(run)
    device = claim_device(config, local_rank=0, local_ranks=1)
    choices = choose(config, [device], last_training(run).precision)
    model = build_workload(config, choices.precision, choices.load_kernels(device))
    assert isinstance(model, Transformer)
    restore(checkpoint, weight_variables(model))
    parts_by_line = parts_of(lines, vocabulary, config.eval.max_length - MARKS)
    sources = list(itertools.chain.from_iterable(parts_by_line))
    too_long = sum(len(parts) > 1 for parts in parts_by_line)
    if too_long:
        say(f"Translating {counted(too_long, 'line')} of more than eval.max_length tokens sentence by sentence.")
    with Progress("Translating", len(sources)) as progress:
        translations = iter(Translator(model, vocabulary, config.eval).translate(sources, progress))
    return [" ".join(itertools.islice(translations, len(parts))) for parts in parts_by_line]


def parts_of(lines: list[str], vocabulary: Vocabulary, most_tokens: int) -> list[list[list[int]]]:
    """Each line's tokens, in one part if they fit. Else it is parted between sentences, and if need be inside one."""
    parts_by_line = []
    for line, tokens in zip(lines, vocabulary.encode(lines), strict=True):
        parts = [tokens]
        if len(tokens) > most_tokens:
            parts = []
            for sentence in vocabulary.encode(_BETWEEN_SENTENCES.split(line)):
                parts += [sentence[start : start + most_tokens] for start in range(0, len(sentence), most_tokens)]
        parts_by_line.append(parts)
    return parts_by_line
