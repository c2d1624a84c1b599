"""The contract test's cases for Keras 3 and tf_keras."""

from tests.support.contract.case import FrontEnd

PROGRAMS = "tests.support.contract.keras_programs"

KERAS_3 = FrontEnd(PROGRAMS, {}, {"TF_USE_LEGACY_KERAS": "0"})
TF_KERAS = FrontEnd(PROGRAMS, {}, {"TF_USE_LEGACY_KERAS": "1"})
