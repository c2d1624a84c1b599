"""Every front end of Horovod that the contract test covers."""

from tests.support.contract import keras_cases, torch_cases

FRONT_ENDS = {
    "keras3": keras_cases.KERAS_3,
    "tf_keras": keras_cases.TF_KERAS,
    "torch": torch_cases.TORCH,
    "torch_on_mpi": torch_cases.TORCH_ON_MPI,
}
