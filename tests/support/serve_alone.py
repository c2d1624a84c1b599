"""Serves exported models in a Python that has TensorFlow and SentencePiece, but neither hvbench nor Horovod.

Each line of standard input is a request, and gets one line as its answer.
"""

import contextlib
import functools
import importlib.util
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

assert not importlib.util.find_spec("hvbench")
assert not importlib.util.find_spec("horovod")

load = functools.cache(tf.saved_model.load)


def run_readme(folder):
    (lines,) = re.findall(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(lines, {})
    return {"lines": len(lines.splitlines()), "printed": printed.getvalue()}


def serve(folder, name, batch):
    try:
        outputs = load(folder).signatures["serving_default"](**{name: tf.constant(np.load(batch))})
    except tf.errors.InvalidArgumentError as error:
        return {"error": error.message}
    np.savez(batch + ".npz", **outputs)
    return {}


for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps(serve(**request) if "batch" in request else run_readme(**request)), flush=True)
