"""All of an agent's optimizers, so that none is left unscheduled, unstepped or unsaved."""

import dis
import functools
import inspect
import itertools
import math
import types
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from agents.errors import RunWarning, Setting
from agents.rules.schedules import scheduled_rate
from nnet_gpu import Module, device, optim
from nnet_gpu.optim.groups import ParameterGroup

FEWEST_UPDATES, MOST_UPDATES = 10, 1_000
"""An optimizer that has not moved is reported when `learn` ends, or else after the most."""
ONLY_LOOKING = ("lr", "scheduled_lr", "grad_norm", "param_groups", "parameters", "reset")
"""Code that takes no more of an optimizer than these does not step it."""


class Optimizers:
    """Those that an agent holds as attributes, and those that it only asked to have made."""

    def __init__(self) -> None:
        self.unheld: list[optim.Optimizer] = []
        self._further: dict[str, optim.Optimizer] = {}
        """All but the network's own, each as a warning names it."""
        self._left_to_us: list[optim.Optimizer] = []
        self._factors: weakref.WeakKeyDictionary[optim.Optimizer, list[float]]
        self._factors = weakref.WeakKeyDictionary()
        """The rate of each group, as a multiple of the agent's."""
        self._updates, self._has_told_of_rate = 0, False
        self._scheduled: weakref.WeakKeyDictionary[ParameterGroup, tuple[int, float]]
        self._scheduled = weakref.WeakKeyDictionary()
        """The engine's clock when the schedule last set a group's rate, and to what."""

    def add(self, optimizer: optim.Optimizer, factors: list[float]) -> None:
        """One of `make_optimizer`'s. Only those follow the schedule."""
        self.unheld.append(optimizer)
        self._factors[optimizer] = factors

    def gather(self, agent: Any) -> None:
        """Look again at what the agent holds. One that another has replaced is forgotten."""
        held = dict(_attributes(agent, optim.Optimizer))
        if self.unheld:
            modules = (module for _, module in _attributes(agent, Module))
            untrained = {id(each) for module in modules for each in module.parameters()}
            untrained -= {id(each) for x in held.values() for each in x.parameters}
            self.unheld = [x for x in self.unheld if untrained & set(map(id, x.parameters))]
        main = held.get("optimizer")
        self._further = {f"self.{name}": x for name, x in held.items() if x is not main}
        self._further |= {
            f"optimizer {i} of make_optimizer": x for i, x in enumerate(self.unheld, 1)
        }
        self._left_to_us = []
        if len(held) + len(self.unheld) > 1:
            kind: type = type(agent)
            used = _attributes_used_by(kind)
            in_use = [x for name, x in held.items() if name.partition("[")[0] in used]
            self._left_to_us = [x for x in self._further.values() if x not in in_use]

    def follow_schedule(self, agent: Any) -> None:
        """A rate that was set by hand stays. It is told by its value, so a resume needs no note."""
        config = agent.config
        rate = scheduled_rate(config, agent.steps)
        before = scheduled_rate(config, max(agent.steps - config.num_envs, 0))
        for optimizer, factors in self._factors.items():
            for group, factor in zip(optimizer.param_groups, factors, strict=True):
                set_at, set_to = self._scheduled.get(group, (None, None))
                if (set_at, set_to) == (group.rate.changed_at, rate):
                    continue
                ours = (before, rate) if set_at else (before, rate, config.learning_rate)
                # To read a rate waits for the GPU, and to assign a number launches a kernel.
                if group.rate.changed_at == set_at or any(
                    math.isclose(group["lr"], factor * each, rel_tol=1e-6) for each in ours
                ):
                    device.copy_into(group.rate.data, np.array(factor * rate, group.rate.dtype))
                    group.rate.note_change()
                    self._scheduled[group] = group.rate.changed_at, rate
                elif not self._has_told_of_rate:
                    self._has_told_of_rate = True
                    cause = (
                        "a learning rate was set by hand, so its schedule has stopped. Say so by "
                    )
                    warning = RunWarning(cause, Setting("lr_schedule", "constant"), ".")
                    warnings.warn(warning, stacklevel=1)

    def step_others(self, agent: Any, began: int) -> None:
        """Those that have gradients, and have not moved since the engine's clock read `began`.

        One that the agent's own code uses is left to that code, which may mean to step it only
        now and then, as TD3 does its actor's.
        """
        if not (self._left_to_us or self.unheld):
            return
        self.gather(agent)
        for optimizer in self._left_to_us:
            has_moved = optimizer.grad_norm.changed_at > began
            if not has_moved and any(each.grad is not None for each in optimizer.parameters):
                optimizer.step()

    def count_update(self) -> None:
        self._updates += 1
        if self._updates == MOST_UPDATES:
            self.warn_of_idle()

    def warn_of_idle(self) -> None:
        for name, optimizer in self._further.items():
            is_idle = optimizer.parameters and not optimizer.grad_norm.changed_at
            if is_idle and self._updates >= FEWEST_UPDATES:
                message = (
                    f"{name} has not taken a step, so its parameters do not learn. Call its "
                    "minimize with their loss in your update."
                )
                warnings.warn(message, RunWarning, stacklevel=1)


def _attributes(agent: Any, kind: type) -> Iterator[tuple[str, Any]]:
    """Also in lists and dicts. Those may be huge, so one is read on only if it has any early."""
    for name, held in vars(agent).items():
        if isinstance(held, kind):
            yield name, held
        elif isinstance(held, dict | list | tuple) and held:
            inside = held.values() if isinstance(held, dict) else held
            if any(isinstance(each, kind) for each in itertools.islice(inside, 4)):
                items = held.items() if isinstance(held, dict) else enumerate(held)
                yield from ((f"{name}[{key!r}]", x) for key, x in items if isinstance(x, kind))


@functools.cache
def _attributes_used_by(kind: type) -> set[str]:
    """Those that its methods read for more than a look, or the functions that they call by name.

    It goes by their code, since the first update cannot show what a later one will step.
    """
    members = (member for each in kind.__mro__ for member in vars(each).values())
    unread = [each.fget if isinstance(each, property) else each for each in members]
    seen, names = set(), set()
    while unread:
        function = inspect.unwrap(found) if callable(found := unread.pop()) else None
        if inspect.isfunction(function) and function not in seen:
            seen.add(function)
            for step, then in itertools.pairwise(_instructions(function.__code__)):
                if step.opname == "LOAD_GLOBAL":
                    unread.append(function.__globals__.get(step.argval))
                elif step.opname == "LOAD_ATTR" and then.argval not in ONLY_LOOKING:
                    names.add(step.argval)
    return names


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):  # Its lambdas and comprehensions.
        yield from _instructions(inner)
