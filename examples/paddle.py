"""Features of your own, for `nnet-gpu explain RUN --features examples/paddle.py:paddle`."""

from typing import Any

import numpy as np

PADDLE_Y = 51
"""Where Pong keeps the height of the player's paddle in RAM."""
TOP, BOTTOM = 38, 204
PLACES = ("top", "high", "middle", "low", "bottom")


def paddle(observation: Any, action: int, ram: np.ndarray) -> dict[str, bool]:
    """One-hot, so that the forecast is of the steps that the paddle will spend in each place."""
    height = np.clip((int(ram[PADDLE_Y]) - TOP) / (BOTTOM - TOP), 0, 0.99)
    return {name: int(height * len(PLACES)) == i for i, name in enumerate(PLACES)}
