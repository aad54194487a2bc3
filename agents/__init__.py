"""Reinforcement-learning agents on the nnet_gpu engine."""

from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from agents.registry import load
from agents.training.callbacks import Callback

__all__ = ["DQN", "Callback", "DoubleDQN", "load"]
