"""Optimizers."""

from nnet_gpu.optim.optimizer import Optimizer
from nnet_gpu.optim.rules import SGD, Adam, RMSProp

__all__ = ["SGD", "Adam", "Optimizer", "RMSProp"]
