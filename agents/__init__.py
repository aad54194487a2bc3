"""Reinforcement-learning agents on the nnet_gpu engine."""

from agents import callbacks
from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from agents.errors import DivergedError, RunWarning
from agents.registry import load
from agents.training.callbacks import Callback
from agents.training.starting import resume, train

__all__ = [
    "DQN",
    "Callback",
    "DivergedError",
    "DoubleDQN",
    "RunWarning",
    "callbacks",
    "load",
    "resume",
    "train",
]
