"""What a tensor is for, from its name. Checkpoints do not say, but each framework names things its own way."""

import re
from collections.abc import Container

from hvbench.checkpoints.model import Role

# The names of the tensors in hvbench's checkpoints.
OWN_WEIGHTS = "weights/"
OWN_OPTIMIZER = "optimizer/"
OWN_TRAINING = "training/"
OWN_EXCHANGE = f"{OWN_OPTIMIZER}exchange/"
OWN_TABLES = "tables/"
OWN_STEP = f"{OWN_TRAINING}step"
OWN_ORIGIN = f"{OWN_TRAINING}origin"

_OBJECT_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_TF1_SLOT = re.compile(
    r"/(Adam\w*|LazyAdam|Nadam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|NovoGrad|LAMB|adam_[mv]|adafactor_v[rc]?"
    r"|ExponentialMovingAverage)(_\d+)?$"
)
_OPTIMIZER_SCOPE = re.compile(
    r"(^|/)(_?(\w+_)?optimizer(_weights|_\d+)?|\w+_opt|opt)/|^training(_\d+)?/(Adam\w*|Nadam|SGD|RMSprop|Ada\w+)/"
)
_MASTER_COPY = re.compile(r"fp32[-_]master|master[-_](copy|weights?)", re.IGNORECASE)
_METRIC = re.compile(r"(^|/)(_?(compiled?_)?metrics|_loss_tracker)/")
_BOOKKEEPING = re.compile(
    r"(^|/)_?(beta_?[12](_power)?|learning_rate|lr|decay|momentum|rho|epsilon|(current_)?loss_scale|global_step|step"
    r"|epoch)(_\d+)?$|^Loss_Optimization/"
)
_STEP = re.compile(r"(^|/)(global_step|step)(_\d+)?(:0)?$")
# Keras numbers the variables of each further optimizer that a program makes, as in iterations_1:0.
_OPTIMIZER_STEP = re.compile(r"(^|/)(iter|_?iterations?)(_\d+)?(:0)?$|^optimizer/(vars|_variables)/0$")
# Under loss scaling, Keras counts in the optimizer that it wraps.
_INNER_OPTIMIZER_STEP = re.compile(r"/inner_optimizer/(vars/0|_iterations)$")


def _plain(name: str) -> str:
    return name.removesuffix(_OBJECT_SUFFIX)


def role_of(name: str, shape: tuple[int, ...], dtype: str, all_names: Container[str]) -> Role:
    name = _plain(name)
    if not re.match("b?float|complex", dtype):
        # Quantised weights are small integers; counters and random states are wide ones.
        return "weights" if shape and re.fullmatch(r"q?u?int[48]|qint32", dtype) else "other"
    if "/.OPTIMIZER_SLOT/" in name or _TF1_SLOT.search(name):
        return "optimizer_slot"
    if _MASTER_COPY.search(name):
        return "master_copy"
    if _OPTIMIZER_SCOPE.search(name):
        # A Keras 3 optimizer lists the model's variables, and a tensor is stored under its shortest path.
        if re.search(r"/_trainable_variables/\d+$", name):
            return "weights"
        return "optimizer_slot" if shape else "other"
    if _METRIC.search(name) or (not shape and _BOOKKEEPING.search(name)):
        return "other"
    # TensorFlow 1 names any optimizer's slot after its variable.
    return "optimizer_slot" if name.rpartition("/")[0] in all_names else "weights"


def step_counters(scalar_names: list[str]) -> list[str]:
    """The names of the scalars that may hold the training step, the most certain first."""
    counters = []
    for pattern in (_STEP, _INNER_OPTIMIZER_STEP, _OPTIMIZER_STEP):
        counters += [name for name in scalar_names if pattern.search(_plain(name))]
    return counters
