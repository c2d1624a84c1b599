"""The contract test's cases for PyTorch."""

from tests.support.contract.case import FrontEnd

TORCH = FrontEnd("tests.support.contract.torch_programs", {})
