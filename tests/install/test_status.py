import sys

from tests.support.launch import run


def test_tensorflows_modules_are_frozen_and_later_garbage_is_still_collected():
    program = """
import gc, sys, weakref
from hvbench.install.status import import_horovod
import_horovod()
import tensorflow
assert "matplotlib" not in sys.modules
import scipy.signal
assert gc.isenabled() and not any(tracked is tensorflow for tracked in gc.get_objects())
cycle = lambda: None
cycle.itself, watch = cycle, weakref.ref(cycle)
del cycle
import_horovod()
gc.collect()
print(watch())
"""
    assert run(sys.executable, "-c", program).stdout == "None\n"
