"""Double DQN (van Hasselt, Guez and Silver, 2016)."""

from typing import Any, ClassVar

from agents.dqn import DQN


class DoubleDQN(DQN):
    """The online network picks the next action, and the target network values it.

    DQN's maximum picks and values with the same noisy numbers, and so overestimates. The three
    lines that differ are in `DQN.next_value`.
    """

    name = "ddqn"
    switches: ClassVar[dict[str, Any]] = {"double": True}
