"""Tools for seeing what the engine does. Captured functions run plainly while one is at work."""

from nnet_gpu.debug.drawing import to_dot
from nnet_gpu.debug.nans import stop_on_nan
from nnet_gpu.debug.profiling import profile

__all__ = ["profile", "stop_on_nan", "to_dot"]
