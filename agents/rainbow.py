"""Rainbow (Hessel et al., 2018)."""

from typing import Any, ClassVar

from agents.dqn import DQN


class Rainbow(DQN):
    """DQN with every switch on. Its n-step returns come from the preset."""

    name = "rainbow"
    switches: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("double", "dueling", "noisy", "prioritized", "distributional"), True
    )
