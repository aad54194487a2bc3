"""`get_state` and `set_state` for objects whose state is some of their attributes."""

import copy
from collections import deque
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from nnet_gpu.autograd import to_numpy
from nnet_gpu.state import State, StateError
from nnet_gpu.variables import Variable

CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (dict, list, tuple, set, deque)}
KIND = "kind of container"
"""Marks one that JSON has no form for."""


class Stateful:
    state_attributes: ClassVar[tuple[str, ...]] = ()
    """Each holds a number, text, an array, a Variable, NumPy's Generator or a thing with a state;
    or Python's containers of those.
    """

    def get_state(self) -> State:
        return get_attributes(self, self.state_attributes)

    def set_state(self, values: State) -> None:
        set_attributes(self, self.state_attributes, values)


def get_attributes(owner: object, names: Iterable[str]) -> State:
    return {name.lstrip("_"): _state_of(getattr(owner, name)) for name in names}


def set_attributes(owner: object, names: Iterable[str], values: State) -> None:
    for name in names:
        held, value = getattr(owner, name, None), values[name.lstrip("_")]
        if isinstance(held, np.ndarray) and not _is_like(value, held):
            raise StateError(f"the stored {name} does not fit this {type(owner).__name__}.")
        if (restored := _restored(held, value)) is not held:
            setattr(owner, name, restored)


def _state_of(held: Any) -> Any:
    if hasattr(held, "get_state"):
        return held.get_state()
    if isinstance(held, Variable):
        return to_numpy(held)
    if isinstance(held, np.random.Generator):
        return held.bit_generator.state
    if isinstance(held, dict) and all(isinstance(key, str) for key in held):
        return {key: _state_of(part) for key, part in held.items()}
    is_json = isinstance(held, list) and all(isinstance(x, str | int | float | None) for x in held)
    for kind in () if is_json else CONTAINERS.values():
        if isinstance(held, kind):
            parts = held.items() if isinstance(held, dict) else held
            items = {str(i): _state_of(part) for i, part in enumerate(parts)}
            return {KIND: kind.__name__, "items": items, "maxlen": getattr(held, "maxlen", None)}
    return copy.copy(held)


def _restored(held: Any, value: Any) -> Any:
    """What has a state takes it in place. Anything else is made anew."""
    if hasattr(held, "set_state"):
        held.set_state(value)
    elif isinstance(held, Variable):
        held.assign(value)
    elif isinstance(held, np.random.Generator):
        held.bit_generator.state = value
    elif not isinstance(value, dict):
        return copy.copy(value)
    elif KIND not in value:
        old = held if isinstance(held, dict) else {}
        return _like(held, {key: _restored(old.get(key), part) for key, part in value.items()})
    else:
        kind, items = CONTAINERS[value[KIND]], value["items"]
        before = (held.items() if kind is dict else held) if isinstance(held, kind) else ()
        olds = dict(enumerate(before))
        parts = [_restored(olds.get(i), items[str(i)]) for i in range(len(items))]
        return deque(parts, value["maxlen"]) if kind is deque else _like(held, kind(parts))
    return held


def _like(held: Any, new: Any) -> Any:
    """A Counter or a defaultdict stays one."""
    if not (isinstance(held, dict) and isinstance(new, dict)):
        return new
    same_kind = copy.copy(held)
    same_kind.clear()
    same_kind.update(new)
    return same_kind


def _is_like(value: Any, held: np.ndarray) -> bool:
    """An array may have grown."""
    return isinstance(value, np.ndarray) and value.shape[1:] == held.shape[1:]
