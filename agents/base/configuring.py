"""From what a user gave an agent, to its task, its settings and its device."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agents import catalog, machine, own_envs, settings
from agents.base import viewing
from agents.config import AgentConfig, Need, NetworkConfig
from agents.errors import Setting, UsageError
from agents.spaces import sizes
from agents.spaces.actions import Actions
from agents.spaces.interface import any_changes
from agents.transformers import NormalizeObservations, NormalizeRewards, Transformer
from agents.user_code import TORSO_KEYS
from envs.copies import Wrap
from envs.protocol import RULES, AtariProtocol
from envs.task import EnvSource, Task
from nnet_gpu import backends, device
from nnet_gpu.kernels.threads import MOST_THREADS

if TYPE_CHECKING:
    from agents.base.agent import Agent

Values = dict[str, Any]


class IdleSetting(UsageError):
    """Its `setting` would do nothing for this agent, on this env, or beside these others."""


def merge(kind: type[Agent], inherited: Values, given: Values) -> Values:
    """The one rule: what is given, over what that implies, over what is inherited.

    None means not given. Keywords that are no settings, such as `model`, pass as they are,
    and so does an optimizer that is code.
    """
    given = {name: value for name, value in given.items() if value is not None}
    code = {"optimizer"} if callable(given.get("optimizer")) else set()
    ours = settings.names(kind.config_type) - code
    read = settings.read(kind.config_type, {n: v for n, v in given.items() if n in ours})
    others = {name: value for name, value in given.items() if name not in ours}
    return inherited | kind.config_type.implied(inherited | read, read) | read | others


def resolve(
    kind: type[Agent],
    env: EnvSource,
    inherited: Values,
    given: Values,
    own: list[Transformer],
    has_own_torso: bool,
    wrappers: tuple[Wrap, ...] = (),
) -> tuple[Task, Any, device.Device]:
    """What was given, over what was inherited from a file, over the defaults that suit the task."""
    if not hasattr(kind, "name"):
        raise TypeError(f'{kind.__name__} needs a name, as in name = "my-agent".')
    refuse_others_settings(kind, given)
    given = settings.read(kind.config_type, given)
    asked = inherited | given
    place = device.find(asked["device"]) if "device" in asked else device.current()
    task = task_for(env, asked, wrappers)
    suitable = suitable_defaults(kind, task, asked, place.is_gpu, own, has_own_torso)
    if given.get("action_masks") and any_changes(own, "actions"):
        raise UsageError(Setting("action_masks"), " are of the env's actions, not a transformer's.")
    config = kind.config_type(**merge(kind, suitable | inherited, given))
    needs = dict.fromkeys(() if task.game else RULES, "an Atari game") | config.idle()
    refuse_idle(config, needs, settings.defaults(kind.config_type), suitable, inherited)
    if task.keyed and isinstance(config, NetworkConfig) and config.input_scaling != "none":
        scaling = Setting("input_scaling", config.input_scaling)
        raise UsageError(scaling, " is for one image. With keys, pixels are always divided by 255.")
    config = dataclasses.replace(config, cpu_backend=cpu_backend_for(config, inherited))
    is_heavy = task.has_images and config.gains_by_threads(has_own_torso)
    config = dataclasses.replace(
        config,
        view=suitable["view"],  # What `auto` came to, so that a file says how it saw.
        device=place.name,
        workers=config.workers or machine.cores(),
        threads=config.threads or (min(machine.cores(), MOST_THREADS) if is_heavy else 1),
    )
    task = Task(env, config, wrappers=wrappers) if task.game else task
    require_room(config, task, on_host=False)  # An agent that only plays makes none of them.
    return task, config, place


def budget(config: AgentConfig, steps: Any, episodes: Any) -> tuple[int, int | None]:
    """What `learn` was asked for. Episodes alone put no limit on the steps."""
    unasked = config.total_timesteps if episodes is None else settings.MOST_COUNT
    return _count("steps", steps) or unasked, _count("episodes", episodes)


def _count(name: str, value: Any) -> int | None:
    try:
        return settings.read(AgentConfig, {"total_timesteps": value}).get("total_timesteps")
    except UsageError as error:
        raise UsageError(Setting(name, value, shows_value=False), *error.args[1:]) from None


def cpu_backend_for(config: AgentConfig, inherited: Values) -> Any:
    """A file's choice gives way where it cannot be had. A resumed run then says so."""
    is_inherited = config.cpu_backend == inherited.get("cpu_backend") == "compiled"
    return backends.find(
        "numpy" if is_inherited and backends.why_not_compiled() else config.cpu_backend
    )


def task_for(env: EnvSource, asked: Values, wrappers: tuple[Wrap, ...] = ()) -> Task:
    """Enough of it to choose defaults by."""
    source = own_envs.source_for(env, asked.get("env_kwargs"))
    return Task(source, AtariProtocol(obs_type=asked.get("obs_type", "pixels")), wrappers=wrappers)


def suitable_defaults(
    kind: type[Agent],
    task: Task,
    asked: Values,
    on_gpu: bool,
    own: Iterable[Transformer] = (),
    has_own_torso: bool = False,
) -> Values:
    """The task takes its view first, since all the others depend on that."""
    view = viewing.take_view(kind, task, asked, own := list(own), has_own_torso)
    suitable = kind.defaults(task, asked, on_gpu) | kind.switches | task.rules_inside
    suitable |= kind.config_type.giving_way(suitable, asked, any_changes(own, "observations"))
    suitable |= {"view": view} | ({"normalize_observations": False} if task.keyed else {})
    if not task.game or task.wrappers:
        suitable.setdefault("action_masks", viewing.can_obey_masks(kind, asked, own))
    if issubclass(kind.config_type, NetworkConfig) and not (on_gpu or "cpu_backend" in asked):
        suitable.setdefault("cpu_backend", backends.current())
    if task.copies:
        suitable["num_envs"] = len(task.copies)
    is_normalized = (suitable | asked).get("normalize_observations") or any(
        isinstance(each, NormalizeObservations) for each in own
    )
    is_new = task.view.name != "plain" or (task.game and task.wrappers)
    is_scaled = is_new and not task.view.has_pixels
    if (is_normalized or is_scaled) and issubclass(kind.config_type, NetworkConfig):
        suitable["input_scaling"] = "none"
    return suitable


def require_room(config: AgentConfig, task: Task, on_host: bool) -> None:
    inputs = math.prod(task.frame_shape) * task.stack
    for (what, *names), numbers in config.products(inputs).items():
        sizes.require_room(what, numbers, *names, on_host=on_host)


def transformers(config: AgentConfig, given: Iterable[Transformer]) -> list[Transformer]:
    """Those given, and after them any that a flag asks for and that is not among them."""
    given = list(given)
    flagged: list[Transformer] = [NormalizeObservations()] * config.normalize_observations
    flagged += [NormalizeRewards(getattr(config, "gamma", 0.99))] * config.normalize_rewards
    return given + [each for each in flagged if type(each) not in map(type, given)]


def require_suitable(kind: type[Agent], actions: Actions) -> None:
    if actions.kind not in kind.action_kinds:
        able = [
            each.name for each in catalog.classes().values() if actions.kind in each.action_kinds
        ]
        raise UsageError(
            f"{kind.name} needs a {kind.action_kinds[0]} action space, and this environment's is "
            f"{actions.space}. These agents can act in it: {', '.join(able)}."
        )


def refuse_others_settings(kind: type[Agent], given: Values) -> None:
    for name in given.keys() - settings.names(kind.config_type):
        if name in (*TORSO_KEYS, "check") and not issubclass(kind.config_type, NetworkConfig):
            raise IdleSetting(Setting(name), f" is not for {kind.name}, which has no network.")
        ours = catalog.classes().values()
        if owners := [each.name for each in ours if name in settings.names(each.config_type)]:
            own = "" if kind in ours else " To take it, give your class another config_type."
            whose = f" is not for {kind.name}, but for {', '.join(owners)}.{own}"
            raise IdleSetting(Setting(name), whose)


def refuse_idle(config: AgentConfig, needs: dict[str, Need], *unasked: Values) -> None:
    """A setting that was changed, and would then do nothing, is a misunderstanding."""
    for name, need in needs.items():
        value = getattr(config, name)
        if value not in [values[name] for values in unasked if name in values]:
            parts = need if isinstance(need, tuple) else [need]
            idle = Setting(name, value, shows_value=False)
            raise IdleSetting(idle, " would do nothing here: it needs ", *parts, ".")
