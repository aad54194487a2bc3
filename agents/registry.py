"""The agents by name, and loading whichever one a file holds."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agents import model_file
from agents.a2c import A2C, ActorCritic
from agents.agent import Agent
from agents.custom_model import CustomModel, ModelSource
from agents.ddpg import DDPG, TD3
from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from agents.episodic import CrossEntropy, Reinforce
from agents.interface import rebuild_transformers
from agents.rainbow import Rainbow
from agents.random_agent import Random
from agents.settings import defaults
from agents.tabular import DoubleQLearning, MonteCarlo, QLearning
from agents.transformers import Transformer
from envs import names
from envs.task import EnvSource
from nnet_gpu import state

AGENTS: dict[str, type[Agent]] = {
    agent.name: agent
    for agent in (
        *(DQN, DoubleDQN, Rainbow, QLearning, DoubleQLearning, MonteCarlo),
        *(CrossEntropy, Reinforce, ActorCritic, A2C, DDPG, TD3, Random),
    )
}

MACHINE_SETTINGS = ("device", "workers", "replay_on")


def load(
    path: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    model: ModelSource | None = None,
    agent: type[Agent] | None = None,
    transformers: Iterable[Transformer] | None = None,
    allow_changed_code: bool = False,
    **settings: Any,
) -> Any:
    """The agent in a model file or a run folder. `settings` override the stored ones.

    A file never makes us run code, so an environment, torso, agent class or transformer of your
    own must be passed again. A torso that has changed is refused, unless `allow_changed_code`.
    """
    if "preset" in settings:
        raise ValueError("a saved agent has all its settings already. Override them one by one.")
    path, values = model_file.read(path)
    loaded_class = agent or agent_class(values["agent"], path)
    if env is None and names.is_code(values["env"]):
        original = repr(values["env"]) if values["env"] else "the function that made it"
        raise ValueError(f"{path} was trained on your own environment. Pass env={original}.")
    if values["custom_model"]:
        _require_same_code(path, values["custom_model"], model, allow_changed_code)
    with state.reading(path):
        transformers = transformers or rebuild_transformers(values.get("transformers", {}))
    if transformers is None:
        raise ValueError(f"{path} has a transformer of your own. Pass them all as transformers=.")
    config = stored_defaults(loaded_class) | values["config"]
    stored = {name: value for name, value in config.items() if name not in MACHINE_SETTINGS}
    code: dict[str, Any] = {} if model is None else {"model": model}
    code |= {"transformers": transformers} if transformers else {}
    code["_stored"] = stored.keys() - settings.keys()
    loaded = loaded_class(env or values["env"], **code | stored | settings)
    with state.reading(path):
        loaded.set_state(values)
    return loaded


def agent_class(name: str, stored_in: Path) -> type[Agent]:
    if name not in AGENTS:
        raise state.StateError(
            f"{stored_in} holds an agent named {name}, and this release has {', '.join(AGENTS)}. "
            "If it is your own, pass its class: as --agent FILE.py:CLASS, or in Python as agent=. "
            "Upgrade nnet-gpu if not."
        )
    return AGENTS[name]


def stored_defaults(kind: type[Agent]) -> dict[str, Any]:
    """For the settings that a file lacks, since they are newer than it is."""
    return defaults(kind.config_type) | kind.switches


def _require_same_code(
    path: Path, saved: dict[str, Any], model: ModelSource | None, allow_changed: bool
) -> None:
    if model is None:
        original = (
            repr(f"{saved['file']}:{saved['function']}") if saved["file"] else saved["function"]
        )
        raise ValueError(f"{path} has a torso of your own. Pass model={original}.")
    given = CustomModel(model)
    if not allow_changed and given.differs_from(saved):
        if given.sha256 == saved["sha256"]:
            raise ValueError(f"{path} was trained with {saved['function']}. Name that function.")
        raise ValueError(
            f"{path} was trained with {saved['function']} of {saved['file']}, and this code "
            "differs. Use the code as it was, or pass allow_changed_code=True."
        )
