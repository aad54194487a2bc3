"""The agents by name, and loading whichever one a file holds."""

import os
from pathlib import Path
from typing import Any

from agents.custom_model import CustomModel, ModelSource
from agents.double_dqn import DoubleDQN
from agents.dqn import DQN
from envs.task import EnvSource
from nnet_gpu import state

AGENTS: dict[str, type[DQN]] = {agent.name: agent for agent in (DQN, DoubleDQN)}

MODEL_FILE = "model.safetensors"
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
    path = Path(path).expanduser()
    path = path / MODEL_FILE if path.is_dir() else path
    values = state.load(path, kind="agent")
    if values["agent"] not in AGENTS:
        raise state.StateError(
            f"{path} holds a {values['agent']} agent, and this release has {', '.join(AGENTS)}. "
            "Upgrade nnet-gpu."
        )
    if env is None and (values["env"] is None or ":" in values["env"]):
        original = repr(values["env"]) if values["env"] else "the function that made it"
        raise ValueError(f"{path} was trained on your own environment. Pass env={original}.")
    if values["custom_model"]:
        _require_same_code(path, values["custom_model"], model, allow_changed_code)
    stored = {k: v for k, v in values["config"].items() if k not in MACHINE_SETTINGS}
    agent = AGENTS[values["agent"]](env or values["env"], model=model, **stored | settings)
    agent.set_state(values)
    return agent


def _require_same_code(
    path: Path, saved: dict[str, Any], model: ModelSource | None, allow_changed: bool
) -> None:
    if model is None:
        original = (
            repr(f"{saved['file']}:{saved['function']}") if saved["file"] else saved["function"]
        )
        raise ValueError(f"{path} has a torso of your own. Pass model={original}.")
    given = CustomModel(model)
    same = (given.sha256, given.function) == (saved["sha256"], saved["function"])
    if saved["sha256"] and not same and not allow_changed:
        raise ValueError(
            f"{path} was trained with {saved['function']} of {saved['file']}, and this code "
            "differs. Use the code as it was, or pass allow_changed_code=True."
        )
