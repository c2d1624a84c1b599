"""What a checkpoint holds of a submission's optimizer state."""

import types

import pytest
import tensorflow as tf

from hvbench.errors import UserError
from hvbench.kernels.stock import Kernels
from hvbench.training.submission.state import SubmissionState


def test_a_resume_is_refused_once_values_that_were_not_saved_have_changed():
    weight = tf.Variable([1.0])
    momentum = tf.Variable([0.0])
    state = SubmissionState(None, {"weight": weight}, Kernels())
    state.begin_with({"mine": types.SimpleNamespace(weights=[weight], momenta={weight.ref(): momentum})}, [weight])
    weight.assign([2.0])
    state.before_snapshot()
    state.after_restore()

    momentum.assign([3.0])
    state.before_snapshot()
    with pytest.raises(UserError, match="inside an object"):
        state.after_restore()
