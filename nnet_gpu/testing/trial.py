"""Passes through a module, each from the same state and with the same random numbers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnet_gpu import device, ops, random, tracing
from nnet_gpu.autograd import Tensor, to_numpy
from nnet_gpu.debug.drawing import nodes_of, sources_of
from nnet_gpu.module import Module
from nnet_gpu.testing import host_use
from nnet_gpu.testing.inspector import Fault, Inspector
from nnet_gpu.variables import Variable


class Trial:
    def __init__(self, module: Module, examples: tuple[Any, ...]) -> None:
        self.module, self.examples, self.variables = module, examples, module.variables()
        self.start = {name: variable.data.copy() for name, variable in self.variables.items()}
        wide = any(variable.dtype == np.float64 for variable in self.variables.values())
        self.dtype = np.float64 if wide else np.float32
        self.grads: dict[str, Any] = {}
        self.computed: list[Any] = []
        """Of the last pass: the outputs, the gradients and the state."""

    @contextlib.contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        layers = [(layer, dict(vars(layer))) for layer in self.module.modules().values()]
        variables = [(v, v.data, v.grad) for v in self.variables.values()]
        for variable in self.variables.values():
            vars(variable)["data"] = host_use.watched(variable.data)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            for variable, data, _ in variables:
                vars(variable)["data"] = data
            self._rewind(self.start)
            for variable, _, grad in variables:
                variable.grad = grad
            for layer, before in layers:
                vars(layer).clear()
                vars(layer).update(before)

    def inspect(self, other_inputs: bool = False) -> Inspector:
        inspector = Inspector(allows_float64=self.dtype == np.float64)
        token = host_use.report.set(inspector.breaks_capture)
        try:
            self.run(tracing.observing(inspector), self.inputs(other_inputs), inspector=inspector)
        finally:
            host_use.report.reset(token)
        inspector.check_nothing_was_overwritten()
        return inspector

    def run(
        self,
        watching: Any,
        inputs: Any,
        start: dict[str, Any] | None = None,
        inspector: Inspector | None = None,
    ) -> None:
        self._rewind(start or self.start)
        with random.drawing_from(random.Generator(0)), watching:
            outputs = tensors_in(self.module(*inputs))
            if inspector:
                self._check_leaves(outputs, tensors_in(inputs), inspector)
            go_back(outputs)
        self.grads = {name: v.grad for name, v in self.variables.items() if v.requires_grad}
        input_grads = [x.grad for x in tensors_in(inputs)]
        self.computed = [*outputs, *self.grads.values(), *input_grads, *self.variables.values()]

    def inputs(self, other: bool = False) -> Any:
        """Fresh tensors of the examples, or of `other` values of the same kind."""

        def as_input(example: Any) -> Tensor:
            values = to_numpy(example)
            floats = values.dtype.kind == "f"
            if other:  # Whole numbers may be indices, so they only change places.
                values = np.roll(values, 1) if (values % 1 == 0).all() else 2 * values
            dtype = values.dtype if isinstance(example, Tensor) and not floats else self.dtype
            tensor = Tensor(values, requires_grad=floats, dtype=dtype)
            tensor.data = host_use.watched(tensor.data)
            return tensor

        return _map_examples(as_input, self.examples)

    def _rewind(self, values: dict[str, Any]) -> None:
        for name, variable in self.variables.items():
            variable.data[...], variable.grad = values[name], None

    def _check_leaves(self, outputs: list[Tensor], inputs: list[Tensor], by: Inspector) -> None:
        known = {id(x) for x in (*self.variables.values(), *inputs)}
        for node in nodes_of(*outputs):
            for source in sources_of(node):
                is_state = source.requires_grad or isinstance(source, Variable)
                if node.op and is_state and source.op is None and id(source) not in known:
                    raise Fault(
                        f"{by.origins[node.op]}: this uses a tensor of shape {source.shape} that "
                        "would be neither trained nor saved. Make it an nn.Parameter, and keep it "
                        "as an attribute of the module, or in a list or a dict there."
                    )


def tensors_in(nest: Any) -> list[Tensor]:
    if isinstance(nest, dict | list | tuple):
        parts = nest.values() if isinstance(nest, dict) else nest
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [nest] if isinstance(nest, Tensor) else []


def go_back(outputs: list[Tensor]) -> None:
    """From a weighted sum, since the plain sum of a softmax, say, has no gradient."""
    if sums := [(y * ops.randn(y.shape)).sum() for y in outputs if y.requires_grad]:
        sum(sums[1:], sums[0]).backward()


def _map_examples(change: Callable[[Any], Tensor], nest: Any) -> Any:
    if isinstance(nest, Tensor) or device.is_array(nest):
        return change(nest)
    if isinstance(nest, list) and not tensors_in(nest) and not any(map(device.is_array, nest)):
        return change(np.array(nest))
    if isinstance(nest, tuple | list):
        return tuple(_map_examples(change, part) for part in nest)
    return nest
