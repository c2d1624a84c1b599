import time

import psutil

from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked
from hvbench.training import launcher_pause
from tests.support.launch import started, wait_until


def test_the_launcher_is_paused_at_sigterm_and_not_when_a_suspended_job_wakes():
    with (
        stop_signals_blocked(),
        started("env", "--default-signal", "sleep", 600) as launcher,
        started("env", "--default-signal", "sleep", 600) as rank,
        started(*python_module(launcher_pause.__name__, launcher.pid, rank.pid)) as helper,
    ):
        for _ in range(3):
            wait_until(lambda: helper.status() == psutil.STATUS_SLEEPING)
            helper.suspend()
            time.sleep(0.4)
            helper.resume()
            time.sleep(0.1)
        assert launcher.status() != psutil.STATUS_STOPPED
        assert rank.poll() is None

        helper.terminate()
        wait_until(lambda: launcher.status() == psutil.STATUS_STOPPED)
        wait_until(lambda: rank.poll() is not None)
        helper.stdin.close()
        assert helper.wait(120) == 0
        wait_until(lambda: launcher.status() != psutil.STATUS_STOPPED)
