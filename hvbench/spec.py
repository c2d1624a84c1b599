"""The names that a submission may import. They are public; docs/submissions.md describes them."""

import enum

__all__ = ["ForwardPassMode", "LossType", "ParameterType", "TrainingCompleteError"]


class ForwardPassMode(enum.Enum):
    TRAIN = enum.auto()
    EVAL = enum.auto()


class LossType(enum.Enum):
    SOFTMAX_CROSS_ENTROPY = enum.auto()


class ParameterType(enum.Enum):
    WEIGHT = enum.auto()
    BIAS = enum.auto()
    CONV_WEIGHT = enum.auto()
    BATCH_NORM_SCALE = enum.auto()
    BATCH_NORM_BIAS = enum.auto()
    LAYER_NORM_SCALE = enum.auto()
    LAYER_NORM_BIAS = enum.auto()
    EMBEDDING = enum.auto()
    ATTENTION_Q = enum.auto()
    ATTENTION_KV = enum.auto()
    ATTENTION_QKV = enum.auto()
    ATTENTION_OUT = enum.auto()


class TrainingCompleteError(Exception):
    """Raised in `update_params`, it ends the run."""
