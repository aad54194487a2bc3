"""Reinforcement-learning agents on the nnet_gpu engine.

Each name is imported when it is first used. So `nnet-gpu --help` answers at once, and
`nnet-gpu doctor` runs where the agents' own imports are broken.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents import callbacks, transformers
    from agents.a2c import A2C, ActorCritic
    from agents.agent import Agent
    from agents.ddpg import DDPG, TD3
    from agents.double_dqn import DoubleDQN
    from agents.dqn import DQN
    from agents.episodic import CrossEntropy, Reinforce
    from agents.errors import DivergedError, RunWarning
    from agents.network_agent import NetworkAgent
    from agents.rainbow import Rainbow
    from agents.random_agent import Random
    from agents.registry import load
    from agents.tabular import DoubleQLearning, MonteCarlo, QLearning
    from agents.training.callbacks import Callback
    from agents.training.starting import resume, train

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "TD3",
    "ActorCritic",
    "Agent",
    "Callback",
    "CrossEntropy",
    "DivergedError",
    "DoubleDQN",
    "DoubleQLearning",
    "MonteCarlo",
    "NetworkAgent",
    "QLearning",
    "Rainbow",
    "Random",
    "Reinforce",
    "RunWarning",
    "callbacks",
    "load",
    "resume",
    "train",
    "transformers",
]

_HOMES = {
    "a2c": ("A2C", "ActorCritic"),
    "agent": ("Agent",),
    "ddpg": ("DDPG", "TD3"),
    "double_dqn": ("DoubleDQN",),
    "dqn": ("DQN",),
    "episodic": ("CrossEntropy", "Reinforce"),
    "errors": ("DivergedError", "RunWarning"),
    "network_agent": ("NetworkAgent",),
    "rainbow": ("Rainbow",),
    "random_agent": ("Random",),
    "registry": ("load",),
    "tabular": ("DoubleQLearning", "MonteCarlo", "QLearning"),
    "training.callbacks": ("Callback",),
    "training.starting": ("resume", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"agents.{home}"), name)
    return importlib.import_module(f"agents.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
