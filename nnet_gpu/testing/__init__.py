"""Checks for your own ops and layers. Each raises an AssertionError that says what is wrong."""

from nnet_gpu.testing.gradients import check_gradients
from nnet_gpu.testing.modules import check_module

__all__ = ["check_gradients", "check_module"]
