"""Experience: replay that stores each frame once, on the GPU when it fits; and rollouts."""

from replay.buffer import Batch, Replay
from replay.layout import Layout
from replay.rollouts import Step

__all__ = ["Batch", "Layout", "Replay", "Step"]
