"""The agents by name, and loading whichever one a file holds."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agents import catalog, settings
from agents.base import configuring, fingerprints, model_file
from agents.base.agent import Agent
from agents.base.configuring import Values
from agents.base.stored import Stored
from agents.errors import Setting, UsageError
from agents.spaces.interface import rebuild_transformers
from agents.transformers import Transformer
from agents.user_code import EXAMPLES, TORSO_KEYS, ModelSource, UserCode, names_a_file
from envs.task import EnvSource
from nnet_gpu import state

AGENTS: dict[str, type[Agent]] = catalog.classes()
CONFIGS = {name: agent.config_type for name, agent in AGENTS.items()}


def load(
    path: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    model: ModelSource | None = None,
    critic_model: ModelSource | None = None,
    agent: type[Agent] | None = None,
    transformers: Iterable[Transformer] | None = None,
    allow_changed_code: bool = False,
    **given: Any,
) -> Any:
    """The agent in a model file or a run folder. Settings that are given override the stored ones.

    A file never makes us run code, so an environment, torso, agent class or transformer of your
    own must be passed again. A torso that has changed is refused, unless `allow_changed_code`.
    """
    if "preset" in given:
        raise UsageError("a saved agent has all its settings already. Override them one by one.")
    path, values = model_file.read(path)
    stored = Stored.of_model(path, values).for_env(env)
    kind = agent or agent_class(values["agent"], path)
    torsos = {"model": model, "critic_model": critic_model}
    named = [name for name, code in ({"env": env, "agent": agent} | torsos).items() if code]
    stored.require_named(named + [name for name, value in given.items() if value is not None])
    for name, torso in torsos.items():
        if torso and (saved := values.get(TORSO_KEYS[name])) and not allow_changed_code:
            with state.reading(path):
                _require_same_code(path, saved, UserCode(torso, name))
    given |= torsos | {"transformers": transformers or stored_transformers(path, values) or None}
    inherited = stored_defaults(kind) | stored.settings(kind.config_type)[0]
    for name in settings.with_role(kind.config_type, "machine"):
        del inherited[name]
    loaded = rebuild(kind, env or stored.env or "", inherited, given)
    with model_file.taking_weights(path, values, loaded.config):
        loaded.set_state(values)
    starts = settings.with_role(kind.config_type, "start")
    needs: dict[str, Any] = dict.fromkeys(starts, "a new agent")
    needs |= loaded.config.outgrown(loaded.steps, loaded.episodes)
    configuring.refuse_idle(loaded.config, needs, inherited)
    return loaded


def rebuild(kind: type[Agent], env: EnvSource, inherited: Values, given: Values) -> Agent:
    """An agent with a file's settings. They are keywords too, for a subclass's own `__init__`."""
    return kind(env, inherited=inherited, **configuring.merge(kind, inherited, given))


def agent_named(name: str) -> type[Agent]:
    """One of ours, or FILE.py:CLASS. That runs the file, so `name` must come from the user."""
    if not names_a_file(name):
        if settings.spelled(name) not in AGENTS:
            raise settings.must_be("agent", f"one of {', '.join(AGENTS)}", name)
        return AGENTS[settings.spelled(name)]
    found = UserCode(name, "agent").load_once()
    if not (isinstance(found, type) and issubclass(found, Agent) and hasattr(found, "name")):
        example = Setting("agent", EXAMPLES["agent"])
        raise UsageError(f"{name} is no subclass of agents.Agent with a name. Use ", example, ".")
    if inspect.isabstract(found):
        raise UsageError(
            f"{name} lacks {' and '.join(sorted(found.__abstractmethods__))}. Write it."
        )
    return found


def agent_class(name: str | None, stored_in: Path) -> type[Agent]:
    """The one of ours that a file names."""
    if name not in AGENTS:
        raise model_file.Mismatch(
            f"{stored_in} holds an agent named {name}, and this release has {', '.join(AGENTS)}. "
            "If it is your own, pass its class as ",
            Setting("agent", "FILE.py:CLASS"),
            ". Upgrade nnet-gpu if not.",
        )
    return AGENTS[name]


def stored_defaults(kind: type[Agent]) -> Values:
    """For the settings that a file lacks, since they are newer than it is."""
    return settings.defaults(kind.config_type) | kind.switches


def stored_transformers(path: Path, model: state.State) -> list[Transformer]:
    with state.reading(path):
        transformers = rebuild_transformers(model.get("transformers", {}))
    if transformers is None:
        raise UsageError(
            f"{path} has a transformer of your own. In Python, pass them all as transformers=."
        )
    return transformers


def _require_same_code(path: Path, saved: Values, given: UserCode) -> None:
    if not fingerprints.is_same(
        fingerprints.of_file(saved), fingerprints.of_file(given.describe())
    ):
        if given.sha256 == saved["sha256"]:
            raise UsageError(f"{path} was trained with {saved['function']}. Name that function.")
        raise UsageError(
            f"{path} was trained with {saved['function']} of {saved['file']}, and this code "
            "differs. Use the code as it was, or pass ",
            Setting("allow_changed_code", True),
            ".",
        )
