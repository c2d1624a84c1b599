import pytest

from hvbench.config.load import load_config
from hvbench.training.due import Due, due
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.step_result import StepResult

PERIODS = {"mode": "train_eval", "steps": 100, "eval.every_steps": 10, "checkpoint.every_steps": 20}
BY_EPOCH = {"eval.every_epoch": True}
BY_CLOCK = {"target.eval_period_s": 5.0}
STOP = {"signals": Signals(stop=1)}
NOT_FINITE = {"skipped": True}


def step_with(signals=None, skipped=False, loss_scale=None, ends_run=False):
    return StepResult(
        inputs=None,
        computed=[],
        loss_sum=1.0,
        signals=signals or Signals(),
        skipped=skipped,
        exchanged_bytes=0,
        overlap=None,
        loss_scale=loss_scale,
        gradient_norm=None,
        ends_run=ends_run,
    )


@pytest.mark.parametrize(
    ("settings", "step", "steps_done", "ends_epoch", "expected"),
    [
        ({}, {}, 7, True, Due()),
        ({}, {}, 10, False, Due(validate=True)),
        ({}, {}, 20, False, Due(save=True, validate=True)),
        ({"mode": "train"}, {}, 20, False, Due(save=True)),
        ({"benchmark": True}, {}, 20, False, Due()),
        ({}, STOP, 100, False, Due(finish=True)),
        ({}, {"signals": Signals(out_of_time=1)}, 20, False, Due(finish=True)),
        ({}, {"ends_run": True}, 20, False, Due(finish=True)),
        ({}, STOP, 20, False, Due(stop=True)),
        ({}, STOP | NOT_FINITE, 20, False, Due()),
        ({}, STOP | NOT_FINITE | {"loss_scale": 1024.0}, 20, False, Due(stop=True)),
        (BY_EPOCH, {}, 10, False, Due()),
        (BY_EPOCH, STOP, 7, True, Due(stop=True, end_epoch=True, validate=True)),
        (BY_CLOCK, {}, 10, False, Due()),
        (BY_CLOCK, {"signals": Signals(evaluate=1)}, 7, False, Due(validate=True)),
    ],
)
def test_what_is_due_after_a_step(settings, step, steps_done, ends_epoch, expected):
    config = load_config("deep-mnist", PERIODS | settings)
    assert due(config, step_with(**step), steps_done=steps_done, ends_epoch=ends_epoch) == expected
