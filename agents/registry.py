"""The agents by name, and loading whichever one a file holds."""

import os
from pathlib import Path
from typing import Any

from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from agents.networks import Build
from envs.task import EnvSource
from nnet_gpu import state

AGENTS: dict[str, type[DQN]] = {agent.name: agent for agent in (DQN, DoubleDQN)}

MODEL_FILE = "model.safetensors"
MACHINE_SETTINGS = ("device", "workers", "replay_on")


def load(
    path: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    model: Build | None = None,
    **settings: Any,
) -> DQN:
    """The agent in a model file or a run folder. `settings` override the stored ones.

    A file never makes us run code, so an environment or a torso of your own must be passed again.
    """
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else path
    values = state.load(path, kind="agent")
    if values["agent"] not in AGENTS:
        raise state.StateError(
            f"{path} holds a {values['agent']} agent, and this release has {', '.join(AGENTS)}. "
            "Upgrade nnet-gpu."
        )
    if env is None and (values["env"] is None or ":" in values["env"]):
        original = repr(values["env"]) if values["env"] else "the function that made it"
        raise ValueError(f"{path} was trained on your own environment. Pass env={original}.")
    if model is None and values["custom_model"]:
        raise ValueError(f"{path} has your own torso. Pass model=the function that built it.")
    stored = {k: v for k, v in values["config"].items() if k not in MACHINE_SETTINGS}
    agent = AGENTS[values["agent"]](env or values["env"], model=model, **stored | settings)
    agent.set_state(values)
    return agent
