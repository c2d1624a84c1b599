"""The names and colours that every form of the report uses."""

from collections.abc import Iterable

PHASE_LABELS = {
    "other_s": "between steps",
    "input_s": "input",
    "compute_s": "compute",
    "wait_s": "exchange and waiting",
    "update_s": "update",
}
ACCOUNT_LABELS = {
    "startup_s": "start-up",
    "input_s": "input",
    "compute_s": "compute",
    "straggler_wait_s": "waiting for a slower rank",
    "communication_s": "exchange",
    "update_s": "update",
    "user_code_s": "your own code",
    "gc_s": "garbage collection",
    "compile_s": "compiling",
    "recording_s": "between steps",
    "unsplit_s": "steps",
    "evaluation_s": "evaluation",
    "saving_s": "saving",
    "other_s": "other",
}
ENGINE_LABELS = {
    "horovod": "Horovod",
    "plain_horovod": "plain Horovod",
    "ddp": "PyTorch DDP",
    "multi_worker": "tf.distribute",
}
_STATUS_BY_ALERT = {"hang": "hung", "not_finite": "diverged"}

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY = "#56b4e9"
RED = "#d55e00"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)

GREY = "#9aa3ad"
YELLOW = "#d9c929"
BROWN = "#8c613c"
PURPLE = "#7a52a3"
TEAL = "#1f6f6b"
SLATE = "#5b6673"
INK = "#1c2430"
RULE = "#e3e7ec"

# By the key of a phase, or of a part of the time account.
COLOURS = {
    "input_s": PINK,
    "compute_s": BLUE,
    "wait_s": ORANGE,
    "update_s": SKY,
    "other_s": GREY,
    "startup_s": SLATE,
    "straggler_wait_s": RED,
    "communication_s": ORANGE,
    "user_code_s": BROWN,
    "gc_s": PURPLE,
    "compile_s": TEAL,
    "recording_s": GREY,
    "unsplit_s": BLUE,
    "evaluation_s": GREEN,
    "saving_s": YELLOW,
}


def status_label(status: str, alert_kinds: Iterable[str]) -> str:
    """The word for a run's state. A run that hung or diverged is called so, however its processes ended."""
    for kind in alert_kinds:
        if kind in _STATUS_BY_ALERT:
            return _STATUS_BY_ALERT[kind]
    return status
