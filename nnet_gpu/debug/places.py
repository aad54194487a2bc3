"""Where in a network, and in its author's code, something happens."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

from nnet_gpu import tracing
from nnet_gpu.autograd import Op
from nnet_gpu.module import Module


class Locator:
    """An observer that knows which layer is at work. A subclass writes `watch`."""

    def __init__(self) -> None:
        self.layers: list[Module] = []
        self.origins: weakref.WeakKeyDictionary[Op, str] = weakref.WeakKeyDictionary()

    def watch(self, event: tracing.Event, subject: Any, arguments: Any, run: Callable) -> Any:
        return run()

    def __call__(self, event: tracing.Event, subject: Any, arguments: Any, run: Callable) -> Any:
        if event == "forward":
            self.origins[subject] = self.here()
        if event != "module":
            return self.watch(event, subject, arguments, run)
        self.layers.append(subject)
        try:
            return self.watch(event, subject, arguments, run)
        finally:
            self.layers.pop()

    def here(self, line: str = "") -> str:
        layer = name_of(self.layers[-1], self.layers[0]) if self.layers else ""
        return ", ".join(filter(None, [layer, line or tracing.users_line()]))

    def place_of(self, op: Op, method: str) -> str:
        """Such as: Swish.backward (net.py, line 9), in Gate at layers.1, net.py, line 20."""
        inherited = getattr(type(op), method) is getattr(Op, method)
        written = "" if is_builtin(op) or inherited else f" ({definition_of(getattr(op, method))})"
        return (
            f"{type(op).__name__}.{method}{written}, in {self.origins.get(op, 'an earlier pass')}"
        )


def name_of(layer: Module, root: Module) -> str:
    path = root.path_of(layer)
    return type(layer).__name__ + (f" at {path}" if path else "")


def is_builtin(thing: object) -> bool:
    return type(thing).__module__.startswith("nnet_gpu.")


def definition_of(function: Any) -> str:
    code = inspect.unwrap(getattr(function, "function", function)).__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"
