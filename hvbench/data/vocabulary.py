"""The SentencePiece vocabulary that source and target share."""

import io
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from hvbench.errors import UserError
from hvbench.host.hardware import usable_cores

PAD = 0
EOS = 1
START = 2
UNKNOWN = 3
FIRST_PIECE = 4


def train_vocabulary(sentences: Sequence[str], size: int) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            pad_id=PAD,
            eos_id=EOS,
            bos_id=START,
            unk_id=UNKNOWN,
            num_threads=max(1, int(usable_cores())),
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = "the text has more distinct characters than that" if "required_chars" in str(error) else error
        raise UserError(f"No vocabulary fits model.vocabulary_size = {size}: {cause}.") from None
    return model.getvalue()


class Vocabulary:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, sentences: list[str]) -> list[list[int]]:
        return self._processor.encode(sentences, num_threads=max(1, int(usable_cores())))

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids))


def read_vocabulary(path: Path) -> Vocabulary:
    try:
        vocabulary = Vocabulary(path.read_bytes())
        vocabulary.encode(["loaded"])
    except (OSError, RuntimeError):
        raise UserError(
            f"{path} is missing or damaged. The run's checkpoints need it; restore it from a copy."
        ) from None
    return vocabulary
