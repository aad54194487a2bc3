"""Atari games with DQN's preprocessing, and Gymnasium environments, alone or many at once."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.atari_env import make

__all__ = ["make"]


def __getattr__(name: str) -> Any:
    """Only on first use, so that reading the protocol's settings does not load an emulator."""
    if name not in __all__:
        raise AttributeError(f"module 'envs' has no attribute {name!r}")
    from envs.atari_env import make

    return make
