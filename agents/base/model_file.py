"""A saved agent: what its file holds, and how that is found, opened and checked."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from agents import settings
from agents.base import saved_attributes
from agents.base.parts import parts_of
from agents.config import AgentConfig
from agents.errors import Setting, UsageError
from nnet_gpu import state
from nnet_gpu.stateful import get_attributes

MODEL_FILE = "model.safetensors"
PRETRAINED = Path(__file__).parents[1] / "pretrained"


class Mismatch(UsageError, state.StateError):
    """A file is whole, but holds another agent than the one that is asked for."""


def locate(path: str | os.PathLike[str]) -> Path:
    """`pretrained/NAME` is a model that comes with the package, unless the user has such a path."""
    path = Path(os.path.expanduser(path))
    if len(path.parts) != 2 or path.parts[0].lower() != PRETRAINED.name or path.exists():
        return path
    shipped = PRETRAINED / f"{path.stem.lower()}.safetensors"
    return shipped if shipped.is_file() else path


def is_shipped(path: str | os.PathLike[str]) -> bool:
    """Nothing is written beside such a model."""
    return locate(path).parent == PRETRAINED


def file_of(path: str | os.PathLike[str]) -> Path:
    """`path` may be a run folder."""
    found = locate(path)
    return found / MODEL_FILE if found.is_dir() else found


def read(path: str | os.PathLike[str]) -> tuple[Path, state.State]:
    """The file that `path` means, and what it holds."""
    file = file_of(path)
    values = state.load(file, kind="agent")
    kinds = {"agent": str, "env": str | None, "config": dict, "custom_model": dict | None}
    for name, kind in kinds.items():
        if name not in values or not isinstance(values[name], kind):
            raise state.StateError(f"{file} does not say what its {name} is. Use another copy.")
    return file, values


def state_of(agent: Any) -> state.State:
    """What a model file holds."""
    agent.loss_check.finish()  # Nothing is saved of a step whose loss was no number.
    with agent.computing():
        return {
            "agent": agent.name,
            "env": agent.task.name,
            "actions": agent.actions.count,
            "config": dataclasses.asdict(agent.config),
            "custom_model": agent.custom_model and agent.custom_model.describe(),
            **({"custom_critic": agent.custom_critic.describe()} if agent.custom_critic else {}),
            "transformers": agent.interface.get_state(),
            **({"wrappers": len(agent.task.wrappers)} if agent.task.wrappers else {}),
            **({"learned_under_masks": True} if agent.learned_under_masks else {}),
            **get_attributes(agent, ("steps", "updates", "episodes")),
            **saved_attributes.get(agent, "model_attributes"),
        }


def take(agent: Any, values: state.State) -> None:
    """The weights and statistics of a model, and not its counts."""
    for part in parts_of(agent):
        values = part.before_load(values)
    for owner, names in saved_attributes.listed(agent, "model_attributes"):
        require_same_shapes(owner, names, values)
    with agent.computing():
        saved_attributes.restore(agent, "model_attributes", values)
        for part in parts_of(agent):
            part.after_load()
    agent.interface.set_state(values.get("transformers", {}))


def require_fit(
    file: Path, values: state.State, env: str | None, actions: int, allow_other_env: bool
) -> None:
    if values["env"] != env and not allow_other_env:
        theirs, ours = (name or "an env of your own" for name in (values["env"], env))
        raise UsageError(
            f"{file} was trained on {theirs}, not on {ours}. To start from it all the same, add ",
            Setting("allow_other_env", True),
            ".",
        )
    if not np.array_equal(values.get("actions", actions), actions):
        raise UsageError(
            f"{file} chooses among {values['actions']} actions, and this env has {actions}. "
            "Use a model of an env with as many, or ",
            Setting("actions", "full"),
            " for both games, or ",
            Setting("torso_only", True),
            ".",
        )


@contextlib.contextmanager
def taking_weights(file: Path, values: state.State, config: AgentConfig) -> Iterator[None]:
    """Under another scaling they would fit, and give nonsense. If they do not fit, say why."""
    with state.reading(file):
        other_meaning = _difference("meaning", {"view": "plain"} | values["config"], config)
        # A file from before a setting has its default.
        other_shape = _difference(
            "model", settings.defaults(type(config)) | values["config"], config
        )
    if other_meaning:
        raise Mismatch(
            other_meaning[0], f" would change what the weights in {file} mean.", *other_meaning[1:]
        )
    try:
        with state.reading(file):
            yield
    except state.StateError as error:
        raise Mismatch(error, *other_shape[1:]) from None


def _difference(role: settings.Role, stored: dict[str, Any], config: AgentConfig) -> list[Any]:
    """The first setting of that role that differs, and then the parts of a remedy."""
    for name in sorted(
        settings.with_role(type(config), role) & stored.keys() - config.idle().keys()
    ):
        ours, theirs = getattr(config, name), stored[name]
        if _as_tuple(ours) != _as_tuple(theirs):
            return [
                Setting(name, ours),
                " Use ",
                Setting(name, theirs),
                ", as it was trained with.",
            ]
    return []


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def require_wrappers(values: state.State, given: int) -> None:
    """Without them its weights may fit, and be shown something else."""
    if given < (count := int(values.get("wrappers", 0))):
        raise UsageError(
            f"the saved agent was trained with {count} of your own wrappers, and nothing stored "
            "makes us run code. In Python, pass them all again as wrappers=."
        )


def require_same_shapes(agent: object, names: Iterable[str], values: state.State) -> None:
    """Of its plain arrays. Modules check their own."""
    for name in names:
        held, key = getattr(agent, name), name.lstrip("_")
        if key not in values:
            raise state.StateError(
                f"a saved {values['agent']} agent has no {key}, which this one needs. "
                "Use a model of the same kind of agent."
            )
        if isinstance(held, np.ndarray) and np.shape(values[key]) != held.shape:
            raise state.StateError(
                f"the saved {key} has shape {np.shape(values[key])}, not {held.shape}. "
                "Build the agent just like the one that was saved."
            )
