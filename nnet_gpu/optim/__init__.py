"""Optimizers, and schedules for their rates."""

from nnet_gpu.kernels import formula
from nnet_gpu.optim import schedules
from nnet_gpu.optim.adam import Adam, AdaMax, AdamW, Nadam, NovoGrad, RAdam
from nnet_gpu.optim.classic import SGD, Adadelta, AdaGrad, RMSProp
from nnet_gpu.optim.optimizer import Optimizer

__all__ = [
    "SGD",
    "AdaGrad",
    "AdaMax",
    "Adadelta",
    "Adam",
    "AdamW",
    "Nadam",
    "NovoGrad",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "formula",
    "schedules",
]
