"""`capture`: run a function as one CUDA graph.

For each kind of arguments the function goes through four stages, one a call:

1. run      It runs as usual, which compiles its kernels.
2. record   It runs while CUDA records its launches, and the recorded graph is launched.
3. prove    It runs as usual, and the graph is launched from the same state. They must agree.
4. replay   From here on, only the graph runs.

Every call has its effect once, so the stages cannot be told apart by their results.
"""

import copy
import functools
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, MutableSet
from typing import Any

from nnet_gpu import device, module, precisions, random, tracing
from nnet_gpu.autograd import grad_enabled
from nnet_gpu.graph import Graph
from nnet_gpu.nests import arrays_in, copied, detached, map_arrays, overwrite, signature
from nnet_gpu.variables import Variable

MOST_GRAPHS = 64


class CaptureError(RuntimeError):
    """A function under `capture(strict=True)` cannot run as a graph."""


class CaptureWarning(UserWarning):
    """A function under `capture` cannot run as a graph, and runs launch by launch."""


def capture(function: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """Make `function` one CUDA graph on a GPU. On the CPU it stays a plain call.

    Arrays and tensors are copied in, and results are copied out, detached. There is a graph for
    each shape, dtype, train or eval mode, precision, and value of the other arguments.

    Python does not run on a replay, so all that changes between calls must be an array argument,
    a Parameter or a Buffer. A function that cannot be a graph runs as usual after one warning;
    with `strict=True` it raises a CaptureError.
    """
    if function is None:
        return functools.partial(capture, strict=strict)
    return Captured(function, strict)


class Captured:
    def __init__(self, function: Callable[..., Any], strict: bool, is_method: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.strict, self.is_method = function, strict, is_method
        self.graphs: dict[Hashable, Graph | None] = {}
        self.modules: weakref.WeakSet[module.Module] = weakref.WeakSet()
        self.moves = Variable.moves
        self.given_up = False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method: each object gets graphs of its own, which go when it goes."""
        if instance is None:
            return self
        name = f"_captured_{self.function.__qualname__}"
        if name not in vars(instance):
            vars(instance)[name] = Captured(self.function, self.strict, is_method=True)
        return types.MethodType(vars(instance)[name], instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Captured":
        """A copy of an object must not replay the addresses of the original."""
        return Captured(copy.deepcopy(self.function, memo), self.strict, self.is_method)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if module.called.get() is not None:  # Inside another captured function, as part of it.
            return detached(self.function(*args, **kwargs))
        arguments = (args, kwargs)
        if not device.current().is_gpu:
            return detached(self._call((detached(args), detached(kwargs)), set()))
        if self.given_up or tracing.observers.get():  # A replay would show a tool nothing.
            return self._run(arguments)
        if self.moves != Variable.moves:
            self.graphs, self.moves = {}, Variable.moves
        key = self._key(arguments)
        if key not in self.graphs:
            return self._meet(arguments)
        graph = self.graphs[key]
        if graph is None:
            return self._record(key, arguments)
        return graph.replay(arguments) if graph.proven else self._prove(graph, arguments)

    def _key(self, arguments: Any) -> Hashable:
        modes = frozenset((id(each), each.training) for each in self.modules)
        args, kwargs = arguments
        args = args[1:] if self.is_method else args  # Holding the object would keep it alive.
        settings = grad_enabled.get(), precisions.current(), random.default_generator()
        return signature((args, kwargs)), modes, settings

    def _meet(self, arguments: Any) -> Any:
        if len(self.graphs) == MOST_GRAPHS:
            self._give_up(
                f"it was called with over {MOST_GRAPHS} kinds of arguments. "
                "Pass a number that keeps changing as an array"
            )
        result = self._run(arguments)
        self.graphs[self._key(arguments)] = None  # Only now are its modules known.
        return result

    def _call(self, arguments: Any, modules: MutableSet[module.Module] | None = None) -> Any:
        token = module.called.set(self.modules if modules is None else modules)
        try:
            return self.function(*arguments[0], **arguments[1])
        finally:
            module.called.reset(token)

    def _run(self, arguments: Any) -> Any:
        return copied(self._call(map_arrays(device.current().xp.asarray, arguments)))

    def _record(self, key: Hashable, arguments: Any) -> Any:
        grads = [(variable, variable.grad) for variable in Variable.alive.values()]
        try:
            graph = Graph(self._call, arguments)
            if any(variable.grad is not grad for variable, grad in grads):
                raise CaptureError("backward and the optimizer's step must both be inside it")
        except Exception as error:
            for variable, grad in grads:
                variable.grad = grad
            line = tracing.users_line(tracing.lines_of(error))
            self._give_up(f"{line}: {error}" if line else str(error))
            return self._run(arguments)
        self.graphs[key] = graph
        return graph.replay(arguments)

    def _prove(self, graph: Graph, arguments: Any) -> Any:
        gpu = device.current()
        state = [
            variable.data
            for variable in Variable.alive.values()
            if isinstance(variable.data, gpu.xp.ndarray) and variable.data.device.id == gpu.index
        ]
        before = copied(state)
        result = self._run(arguments)
        after = copied(state)
        overwrite(state, before)
        replayed = graph.replay(arguments)
        graph.proven = _contents((replayed, state)) == _contents((result, after))
        if not graph.proven:
            overwrite(state, after)
            self._give_up(
                "a replay gave other values than a call. A graph freezes Python's numbers, "
                "branches and random draws: keep what changes in an nn.Buffer, or pass it in"
            )
        return result

    def _give_up(self, reason: str) -> None:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        message = f"{name} cannot run as a CUDA graph: {reason}."
        if self.strict:
            raise CaptureError(message)
        self.graphs, self.given_up = {}, True
        warnings.warn(f"{message} It runs launch by launch, which is slower.", CaptureWarning, 4)


def _contents(nest: Any) -> tuple[Hashable, list[bytes]]:
    return signature(nest), [device.to_host(array).tobytes() for array in arrays_in(nest)]
