"""Steps a second of the default run on two cores, and rewrite their table in docs/results.md.

    python -m benchmarks.default_speed

Its peer is Pong with the `laptop` preset on NumPy. Each is timed after its prefill, acting greedily
but for its final ε. River Raid scrolls, so few of its patches can be skipped.
"""

import argparse
import contextlib
import functools
import warnings
from typing import Any

import nnet_gpu as nn
from agents.loading import agent_named
from benchmarks import table
from benchmarks.atari import PAGE, markdown
from benchmarks.timing import Contender, median_seconds

STEPS, PEER = 512, "Pong, `laptop` on NumPy"
RUNS: dict[str, dict[str, Any]] = {
    "Pong": {"env": "pong"},
    "Breakout": {"env": "breakout"},
    "River Raid": {"env": "riverraid"},
    PEER: {"env": "pong", "preset": "laptop", "cpu_backend": "numpy"},
}


def seconds_a_step(runs: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Each run is an agent's settings. It is ddqn, unless they name an `agent`."""
    warnings.simplefilter("error", nn.CaptureWarning)  # Never time the fallback by mistake.
    with contextlib.ExitStack() as closing:
        contenders = {}
        for name, run in runs.items():
            given: dict[str, Any] = run | {"epsilon_steps": 0, "device": "cpu"}
            agent: Any = closing.enter_context(agent_named(given.pop("agent", "ddqn"))(**given))
            agent.learn(agent.config.learning_starts + STEPS)
            contenders[name] = Contender(functools.partial(agent.learn, STEPS), pieces=STEPS)
        return median_seconds(contenders)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    seconds = seconds_a_step(RUNS)
    rows = [
        ["Steps a second", *(f"{1 / each:,.0f}" for each in seconds.values())],
        ["As a ratio", *(f"{seconds[PEER] / each:.2f}" for each in seconds.values())],
    ]
    print(text := markdown(["", *seconds], rows))
    table.rewrite(PAGE, "speed", text)


if __name__ == "__main__":
    main()
