"""Reinforcement-learning agents on the nnet_gpu engine.

Each name is imported when it is first used. So `nnet-gpu --help` answers at once, and
`nnet-gpu doctor` runs where the agents' own imports are broken.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

_HOMES = {
    "DQN": "dqn",
    "Callback": "training.callbacks",
    "DivergedError": "errors",
    "DoubleDQN": "double_dqn",
    "RunWarning": "errors",
    "load": "registry",
    "resume": "training.starting",
    "train": "training.starting",
}


def __getattr__(name: str) -> Any:
    if name == "callbacks":
        return importlib.import_module("agents.callbacks")
    if name not in _HOMES:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
