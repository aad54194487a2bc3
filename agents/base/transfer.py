"""Starting from a saved agent, which may have had another network, head or set of actions."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agents import settings
from agents import transformers as built_in
from agents.base.stored import Stored
from agents.config import NetworkConfig
from agents.errors import RunWarning, Setting, UsageError
from agents.spaces.interface import any_changes
from nnet_gpu.state import State

TORSO, NOISE = "torso.", ("weight_sigma", "bias_sigma")


def shape_to_take(
    agent: Any, chosen: set[str], file: Path, saved: State, torso_only: bool
) -> dict[str, Any]:
    """Default networks for games and images differ between releases and between devices."""
    kind, is_used = type(agent.config), agent.steps or agent.has_experience
    if is_used or "preset" in chosen or not (agent.task.game or agent.task.has_images):
        return {}
    names = settings.with_role(NetworkConfig, "model") | (set() if torso_only else {"dueling"})
    names = (names & settings.names(kind)) - chosen
    theirs = settings.defaults(kind) | Stored.of_model(file, saved).only(names).settings(kind)[0]
    return {n: theirs[n] for n in sorted(names) if theirs[n] != getattr(agent.config, n)}


@contextlib.contextmanager
def built_again(agent: Any, shape: dict[str, Any], file: Path) -> Iterator[None]:
    """With the settings in `shape`, if any. If the block refuses the model, that is undone."""
    if not shape:
        yield
        return
    before = dict(vars(agent))
    try:
        agent.config = dataclasses.replace(agent.config, **shape)
        agent.set_up(agent.interface.transformers)
        yield
    except Exception:
        vars(agent).clear()
        vars(agent).update(before)
        raise
    said = [part for each in shape.items() for part in (Setting(*each), ", ")]
    advice = (
        f"as {file} has it. What was done to it since it was made, such as freezing a layer or "
        "setting a rate, is lost. Make it with those settings to keep that."
    )
    warnings.warn(RunWarning("the agent is built again, with ", *said, advice), stacklevel=4)


def with_torso_of(agent: Any, file: Path, saved: State) -> State:
    """The agent's own model, with the saved torso and with what its inputs mean to that torso.

    A noisy layer and a plain one have the same mean weights, so either gives them to the other.
    """
    ours = agent.get_state()
    for who, model in ((agent.name, ours), (file, saved)):
        if not any(name.startswith(TORSO) for name in model.get("network") or ()):
            raise UsageError(Setting("torso_only"), f" needs a torso with weights. {who} has none.")
    network = {
        name: saved["network"].get(name, value) if name.startswith(TORSO) else value
        for name, value in ours["network"].items()
        # What the saved torso lacks is left out, so that loading says so.
        if name in saved["network"] or name.endswith(NOISE) or not name.startswith(TORSO)
    }
    shared = settings.defaults(NetworkConfig)  # A file from before a setting has its default.
    del shared["normalize_rewards"]
    return ours | {
        "env": saved["env"],
        "config": ours["config"] | {n: saved["config"].get(n, x) for n, x in shared.items()},
        "network": network,
        "background": saved.get("background", ours["background"]),
        "transformers": _transformers(agent, ours["transformers"], saved.get("transformers", {})),
    }


def _transformers(agent: Any, ours: State, saved: State) -> State:
    """Those of observations must be the same on both sides, and bring their statistics along."""
    held = agent.interface.transformers
    blind = {type(each).__name__ for each in held if not any_changes([each], "observations")}
    blind |= {*built_in.__all__} - {built_in.NormalizeObservations.__name__}
    places = [place for place, each in ours.items() if each["class"] not in blind]
    theirs = [each for each in saved.values() if each["class"] not in blind]
    its, mine = ([x["class"] for x in side] for side in (theirs, map(ours.__getitem__, places)))
    if its != mine:
        raise UsageError(
            f"the saved torso saw its observations through {its}, and this agent has {mine}. Use "
            "the same transformers, or the same ",
            Setting("normalize_observations"),
            ".",
        )
    return ours | dict(zip(places, theirs, strict=True))
