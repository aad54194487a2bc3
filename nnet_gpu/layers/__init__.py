"""Layers: modules to build networks from. Images are (batch, height, width, channels)."""

from nnet_gpu.layers.products import Conv2D, Dense
from nnet_gpu.layers.stateless import Flatten, ReLU

__all__ = ["Conv2D", "Dense", "Flatten", "ReLU"]
