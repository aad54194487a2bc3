"""The agents by name, and loading whichever one a file holds."""

import os
from pathlib import Path
from typing import Any

from agents import model_file
from agents.custom_model import CustomModel, ModelSource
from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from agents.settings import defaults
from envs import names
from envs.task import EnvSource
from nnet_gpu import state

AGENTS: dict[str, type[DQN]] = {agent.name: agent for agent in (DQN, DoubleDQN)}

MACHINE_SETTINGS = ("device", "workers", "replay_on")


def load(
    path: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    model: ModelSource | None = None,
    allow_changed_code: bool = False,
    **settings: Any,
) -> DQN:
    """The agent in a model file or a run folder. `settings` override the stored ones.

    A file never makes us run code, so an environment or a torso of your own must be passed again.
    A torso whose file has changed since is refused, unless `allow_changed_code`.
    """
    if "preset" in settings:
        raise ValueError("a saved agent has all its settings already. Override them one by one.")
    path, values = model_file.read(path)
    loaded_class = agent_class(values["agent"], path)
    if env is None and names.is_code(values["env"]):
        original = repr(values["env"]) if values["env"] else "the function that made it"
        raise ValueError(f"{path} was trained on your own environment. Pass env={original}.")
    if values["custom_model"]:
        _require_same_code(path, values["custom_model"], model, allow_changed_code)
    config = defaults(loaded_class.config_type) | values["config"]
    stored = {k: v for k, v in config.items() if k not in MACHINE_SETTINGS}
    agent = loaded_class(env or values["env"], model=model, **stored | settings)
    with state.reading(path):
        agent.set_state(values)
    return agent


def agent_class(name: str, stored_in: Path) -> type[DQN]:
    if name not in AGENTS:
        raise state.StateError(
            f"{stored_in} holds a {name} agent, and this release has {', '.join(AGENTS)}. "
            "Upgrade nnet-gpu."
        )
    return AGENTS[name]


def _require_same_code(
    path: Path, saved: dict[str, Any], model: ModelSource | None, allow_changed: bool
) -> None:
    if model is None:
        original = (
            repr(f"{saved['file']}:{saved['function']}") if saved["file"] else saved["function"]
        )
        raise ValueError(f"{path} has a torso of your own. Pass model={original}.")
    if not allow_changed and CustomModel(model).differs_from(saved):
        raise ValueError(
            f"{path} was trained with {saved['function']} of {saved['file']}, and this code "
            "differs. Use the code as it was, or pass allow_changed_code=True."
        )
