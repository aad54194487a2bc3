"""A module's plain attributes: what saving, syncing and graphs do not see."""

import inspect
import itertools
import random
import re
from collections.abc import Hashable
from numbers import Number
from typing import Any

import numpy as np

from nnet_gpu import device, tracing
from nnet_gpu.autograd import Tensor
from nnet_gpu.debug.places import is_builtin, name_of
from nnet_gpu.module import Module
from nnet_gpu.variables import Variable

Attribute = tuple[str, str]
"""The path of a module, and a name in it."""

DEPTH = 4


def contents(root: Module) -> dict[Attribute, list[Any]]:
    """For each attribute, the numbers, arrays and tensors in it, other than the module's state."""
    state = set(map(id, root.variables().values()))
    return {
        (path, name): [leaf for leaf in _leaves(value, DEPTH) if id(leaf) not in state]
        for path, module in root.modules().items()
        for name, value in vars(module).items()
        if not name.startswith(("_captured", "_fitter"))
    }


def fingerprints(root: Module) -> dict[Attribute, list[Hashable]]:
    """Of the attributes, and of the class attributes and globals that a user's forward names."""
    found = contents(root)
    for path, module in root.modules().items():
        forward = type(module).forward
        if not is_builtin(module) and inspect.isfunction(forward):
            outside = forward.__globals__ | dict(vars(type(module)))
            for name in outside.keys() & set(forward.__code__.co_names):
                found.setdefault((path, name), _leaves(outside[name], DEPTH))
    return {attribute: list(map(_fingerprint, leaves)) for attribute, leaves in found.items()}


def first_difference(a: dict[Attribute, Any], b: dict[Attribute, Any]) -> Attribute | None:
    return next((attribute for attribute in a | b if a.get(attribute) != b.get(attribute)), None)


def place_of(root: Module, attribute: Attribute, method: str) -> str:
    """The layer, and the line of `method`, or else of its class, that mentions the attribute."""
    path, name = attribute
    layer = root.modules()[path]
    mention = re.compile(rf"\b{re.escape(name)}\b")
    change = re.compile(rf"{mention.pattern}\s*(\[.*\])?\s*([-+*/]?=[^=]|\.\w+\()")
    for pattern in (change, mention):
        for source in (getattr(type(layer), method), type(layer)):
            try:
                (lines, first), file = inspect.getsourcelines(source), inspect.getfile(source)
            except (OSError, TypeError):  # Typed at a prompt.
                continue
            for number, text in enumerate(lines, first):
                if pattern.search(text):
                    return f"{name_of(layer, root)}, {tracing.describe_line(file, number)}"
    return name_of(layer, root)


def place_of_variable(root: Module, name: str, method: str = "__init__") -> str:
    """In the innermost of the user's own layers that holds it."""
    holders = [path for path in root.modules() if not path or name.startswith(f"{path}.")]
    owner = max(holders, key=lambda path: (not is_builtin(root.modules()[path]), len(path)))
    attribute = name.removeprefix(owner).lstrip(".").partition(".")[0]
    return place_of(root, (owner, attribute), method)


def _leaves(value: Any, depth: int) -> list[Any]:
    if isinstance(value, Number | str | np.generic | Tensor | itertools.count) or device.is_array(
        value
    ):
        return [value]
    if isinstance(value, np.random.Generator):
        return [str(value.bit_generator.state)]
    if isinstance(value, random.Random):
        return [str(value.getstate())]
    if not depth or isinstance(value, Module | type) or inspect.ismodule(value):
        return []
    if not isinstance(value, dict | list | tuple | set | frozenset):
        value = getattr(value, "__dict__", {})
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in _leaves(part, depth - 1)]


def _fingerprint(leaf: Any) -> Hashable:
    if isinstance(leaf, Variable):
        return "a variable"
    array = leaf.data if isinstance(leaf, Tensor) else leaf
    return device.to_host(array).tobytes() if device.is_array(array) else repr(leaf)
