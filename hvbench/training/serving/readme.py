"""The README in an exported model's folder."""

import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.token_pairs import MARKS
from hvbench.data.vocabulary import EOS, PAD, START
from hvbench.training.serving.signatures import Signature

_CLASSIFYING = """\
import numpy as np, tensorflow as tf
model = tf.saved_model.load(".")
{input} = np.zeros({shape}, np.float32)  # Put your own here.
{output} = model.signatures["serving_default"]({input}=tf.constant({input}))["{output}"]
print({output}.numpy(){pick})"""

_TRANSLATING = """\
import sentencepiece, tensorflow as tf
model = tf.saved_model.load(".")
pieces = sentencepiece.SentencePieceProcessor(model_file="{vocabulary}")
ids = tf.ragged.constant(pieces.encode(["A small dog runs.", "The cat sleeps."]), tf.int32).to_tensor()
print(pieces.decode(model.signatures["serving_default"](ids=ids)["ids"].numpy().tolist()))"""

_IMAGES = "Pixels go from 0 (black) to 1 (white), and colours are in RGB order. Do not standardise them."
_FEATURES = "A row holds all of an example's features, with the values that they have in the training files."
_IDS = """\
- A row is one sentence, padded with {pad}. Start marks ({start}) and end marks ({end}) are ignored.
- A sentence is cut after {most_tokens} tokens, so give a long text sentence by sentence.
- A translation has no marks, and is padded with {pad}. Beam search keeps {beam} hypotheses."""

_PAGE = """\
# {model}

{origin} It needs only {needs}, and computes in float32. Run these lines in this folder:

```python
{example}
```

| `serving_default` | Name | Type | Shape |
|---|---|---|---|
| Input | {input} |
| Output | {output} |

N is any number of examples.

{rules}
"""


def readme(config: RunConfig, signature: Signature, step: int | None, vocabulary_file: str) -> str:
    needs = "TensorFlow"
    if config.is_text:
        needs += " and SentencePiece"
        example = _TRANSLATING.format(vocabulary=vocabulary_file)
        most_tokens = config.eval.max_length - MARKS
        rules = _IDS.format(pad=PAD, start=START, end=EOS, most_tokens=most_tokens, beam=config.eval.beam_size)
    else:
        example = _CLASSIFYING.format(
            input=signature.input.name,
            shape=[2, *signature.input.shape[1:]],
            output=signature.output.name,
            pick=".argmax(axis=1)" if signature.output.name == "probabilities" else "",
        )
        rules = _IMAGES if signature.input.name == "images" else _FEATURES
    return _PAGE.format(
        model=config.model.name,
        origin=_origin(config, step),
        needs=needs,
        example=example,
        input=_cells(signature.input),
        output=_cells(signature.output),
        rules=rules,
    )


def _origin(config: RunConfig, step: int | None) -> str:
    duration = "" if step is None else f" for {step:,} steps"
    data = " on synthetic data, so its answers mean nothing" if config.data.path is None else ""
    return f"hvbench trained this model{duration}{data}."


def _cells(spec: tf.TensorSpec) -> str:
    sizes = ["N", *("length" if size is None else str(size) for size in spec.shape[1:])]
    return f"`{spec.name}` | {spec.dtype.name} | [{', '.join(sizes)}]"
