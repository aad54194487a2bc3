"""`get_state` and `set_state` for objects whose state is some of their attributes."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from nnet_gpu.autograd import to_numpy
from nnet_gpu.state import State, StateError
from nnet_gpu.variables import Variable


class Stateful:
    state_attributes: ClassVar[tuple[str, ...]] = ()
    """Each holds a JSON value, an array, a Variable, NumPy's Generator, or a thing with a state."""

    def get_state(self) -> State:
        return get_attributes(self, self.state_attributes)

    def set_state(self, values: State) -> None:
        set_attributes(self, self.state_attributes, values)


def get_attributes(owner: object, names: Iterable[str]) -> State:
    return {name.lstrip("_"): _state_of(getattr(owner, name)) for name in names}


def set_attributes(owner: object, names: Iterable[str], values: State) -> None:
    for name in names:
        held, value = getattr(owner, name), values[name.lstrip("_")]
        if hasattr(held, "set_state"):
            held.set_state(value)
        elif isinstance(held, Variable):
            held.assign(value)
        elif isinstance(held, np.random.Generator):
            held.bit_generator.state = value
        elif isinstance(held, np.ndarray) and not _is_like(value, held):
            raise StateError(f"the stored {name} does not fit this {type(owner).__name__}.")
        else:
            setattr(owner, name, copy.deepcopy(value))


def _state_of(held: Any) -> Any:
    if hasattr(held, "get_state"):
        return held.get_state()
    if isinstance(held, Variable):
        return to_numpy(held)
    if isinstance(held, np.random.Generator):
        return held.bit_generator.state
    return copy.deepcopy(held)


def _is_like(value: Any, held: np.ndarray) -> bool:
    """An array may have grown."""
    return isinstance(value, np.ndarray) and value.shape[1:] == held.shape[1:]
