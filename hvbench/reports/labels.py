"""The names and colours that every form of the report uses."""

from typing import Any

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
CAUSE_LABELS = {
    "compute": "Limited by compute",
    "input": "Limited by input",
    "user_code": "Limited by your own code",
    "straggler": "Limited by a slow rank",
    "link": "Limited by the network link",
    "communication": "Limited by the gradient exchange",
    "cpu_contention": "Limited by competition for cores",
    "gpu_throttle": "Limited by a throttled GPU",
    "checkpoint": "Limited by saving checkpoints",
    "unknown": "The limit is not known",
}
_ALERT_STATUSES = {"hang": "hung", "not_finite": "diverged"}

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#9aa3ad"
YELLOW, SLATE, BROWN = "#d9c929", "#5b6673", "#8c613c"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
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
    "recording_s": GREY,
    "unsplit_s": BLUE,
    "evaluation_s": GREEN,
    "saving_s": YELLOW,
}


def status_label(status: str, alerts: list[dict[str, Any]]) -> str:
    """A run that hung or diverged is called so, whether it is still running, complete or failed."""
    return next((_ALERT_STATUSES[alert["kind"]] for alert in alerts if alert["kind"] in _ALERT_STATUSES), status)
