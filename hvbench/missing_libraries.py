"""What to say when code that trains runs before `hvbench setup` has installed its libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

from hvbench.errors import UserError

# The modules that hvbench imports and that only `hvbench setup` brings, with the names that users know them by.
TRAINING_LIBRARIES = {
    "tensorflow": "TensorFlow",
    "keras": "Keras",
    "horovod": "Horovod",
    "babel": "Babel",
    "sacrebleu": "sacreBLEU",
    "scipy": "SciPy",
    "sentencepiece": "SentencePiece",
}


class MissingLibrary(UserError, ModuleNotFoundError):
    """A library of training is not installed. Programs can catch it as they would any failed import."""

    def __init__(self, module: str) -> None:
        super().__init__(f"This needs {TRAINING_LIBRARIES[module]}, which is not installed; run: hvbench setup")
        self.name = module


@contextmanager
def missing_libraries_explained() -> Iterator[None]:
    """Turns the failed import of a library of training into `MissingLibrary`. Other failed imports pass unchanged."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in TRAINING_LIBRARIES:
            raise MissingLibrary(error.name) from None
        raise
