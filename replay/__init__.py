"""Experience replay that stores each frame once, on the GPU when it fits."""

from replay.buffer import Batch, Replay
from replay.layout import Layout

__all__ = ["Batch", "Layout", "Replay"]
