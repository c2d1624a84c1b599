"""hvbench whose collectives fail three times: python failing_collectives.py ARGUMENTS...

NCCL needs GPUs, so its asynchronous error is raised here in its words: at the first broadcast, and at step 3.
At step 7 the ranks really send tensors of different shapes.
"""

from hvbench.cli.main import main
from hvbench.install.status import import_horovod

_NCCL_ERROR = "NCCL async error: unhandled system error [Op:HorovodAllreduce] name: bucket_0"


def _inject_failures():
    import horovod.tensorflow as hvd
    import tensorflow as tf

    from hvbench.training import preparation
    from hvbench.training.exchange.allreduce import Exchange

    broadcast = preparation.broadcast
    finish = Exchange.finish
    calls = {"broadcast": 0, "finish": 0}

    def failing_broadcast(variables):
        calls["broadcast"] += 1
        if calls["broadcast"] == 1:
            raise tf.errors.UnknownError(None, None, _NCCL_ERROR)
        broadcast(variables)

    def failing_finish(self, signals, timer):
        sums = finish(self, signals, timer)
        calls["finish"] += 1
        if calls["finish"] == 4:
            raise tf.errors.UnknownError(None, None, _NCCL_ERROR)
        if calls["finish"] == 10:
            tf.function(lambda: hvd.allreduce(tf.zeros([2 + hvd.rank()]), name="uneven"))()
        return sums

    preparation.broadcast = failing_broadcast
    Exchange.finish = failing_finish


if __name__ == "__main__":
    import_horovod()
    _inject_failures()
    main()
