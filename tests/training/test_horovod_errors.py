"""The messages are in the forms that TensorFlow gives to an eager op, and to a graph with and without its stack."""

import pytest
import tensorflow as tf

from hvbench.errors import ContactLost, RunFailed
from hvbench.training.exchange.horovod_errors import horovod_error, horovod_errors_explained

STACK = """Graph execution error:

Detected at node bucket_0 defined at (most recent call last):
  File "/home/me/horovod-study/hvbench/training/exchange.py", line 119, in _sum

  File "<string>", line 111, in {op}

"""
NODE = "\n\t [[{{node bucket_0}}]] [Op:__inference_sum_20]"
FORMS = {
    "eager": "{{function_node __wrapped__HorovodBroadcast_device_/job:localhost/replica:0/task:0/device:GPU:0}} "
    "REASON [Op:HorovodBroadcast] name: state",
    "graph": "{{function_node __inference_sum_20}} REASON" + NODE,
    "stack": STACK.format(op="horovod_grouped_allreduce") + "REASON" + NODE,
    "roots": STACK.format(op="horovod_allreduce") + "2 root error(s) found.\n  (0) UNKNOWN:  REASON" + NODE,
}


def failure_of(message):
    with pytest.raises(RunFailed) as raised, horovod_errors_explained():
        raise tf.errors.UnknownError(None, None, message)
    return raised.value


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("reason", "advice", "kind"),
    [
        ("ncclCommInitRank failed: unhandled system error (run with NCCL_DEBUG=INFO)", "NCCL_DEBUG=WARN", RunFailed),
        ("NCCL async error: unhandled system error", "NCCL_DEBUG=WARN", ContactLost),
        ("ncclAllReduce failed: remote process exited or there was a network error", "NCCL_DEBUG=WARN", ContactLost),
        ("Mismatched data types: One rank had type float32, but another rank had type float16", "same code", RunFailed),
        ("MPI_Allreduce failed, see MPI output for details", "launcher's output", RunFailed),
    ],
)
def test_a_failed_collective_is_quoted_with_advice(form, reason, advice, kind):
    failure = failure_of(FORMS[form].replace("REASON", reason))
    assert f'said "{reason}". ' in str(failure)
    assert advice in str(failure)
    assert type(failure) is kind


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "reason",
    [
        "Horovod has been shut down. This was caused by an exception on one of the ranks.",
        "[/build/third_party/compatible17_gloo/gloo/transport/tcp/pair.cc:589] Read error [10.0.0.2]:23963",
    ],
)
def test_a_rank_that_is_gone_is_lost_contact(form, reason):
    failure = failure_of(FORMS[form].replace("REASON", reason))
    assert type(failure) is ContactLost
    assert "one of them failed or was killed" in str(failure)


def test_tensorflows_own_error_is_not_horovods_for_a_word_in_a_path():
    message = STACK.format(op="reshape") + "Input to reshape is a tensor with 2 values" + NODE
    assert horovod_error(tf.errors.InvalidArgumentError(None, None, message)) is None
