"""Atari games with DQN's preprocessing, and Gymnasium environments, alone or many at once."""

from envs.atari_env import make

__all__ = ["make"]
