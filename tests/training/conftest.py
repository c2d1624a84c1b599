import pytest


@pytest.fixture(scope="module")
def horovod_alone():
    """Horovod in this process, as the only rank."""
    import horovod.tensorflow as hvd

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOROVOD_CONTROLLER", "gloo")
        patch.setenv("HOROVOD_CPU_OPERATIONS", "gloo")
        hvd.init()
    yield
    hvd.shutdown()
