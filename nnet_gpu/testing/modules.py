"""`check_module`: tries a module out, to find its mistakes before they cost a training run."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnet_gpu import device, random, tracing
from nnet_gpu.autograd import Op, Tensor, no_grad, to_numpy
from nnet_gpu.capturing import CaptureError, capture
from nnet_gpu.debug.drawing import nodes_of, sources_of
from nnet_gpu.debug.nans import stop_on_nan
from nnet_gpu.debug.places import is_builtin
from nnet_gpu.module import Module
from nnet_gpu.testing import attributes, host_use
from nnet_gpu.testing.gradients import gradient_fault
from nnet_gpu.testing.inspector import Fault, Inspector
from nnet_gpu.variables import Variable


def check_module(
    module: Module, *example_inputs: Any, rebuild: Callable[[], Module] | None = None
) -> None:
    """Run `module` forward and backward, in both modes, and leave it as it was.

    It finds a wrong backward, shape or dtype, NaN, a parameter that gets no gradient, state that
    saving would lose, and what a CUDA graph would refuse or freeze. An array that is no Buffer
    counts as lost, unless `rebuild`, a function that builds the module, always makes it the same.
    """
    if not example_inputs:
        raise TypeError("check_module needs an example of the module's input, as a batch.")
    trial = Trial(module, example_inputs)
    held = attributes.contents(module)
    with trial.leaving_no_trace(), np.errstate(all="ignore"):
        for training in (True, False):
            module.train(training)
            first = trial.inspect()
            _check_is_finite(trial)
            if training:
                _check_parameters(trial)
                _check_nothing_is_lost(module, held, rebuild)
            _check_nothing_hidden_changes(trial, first)
            _check_own_backwards(first)
            if device.current().is_gpu:
                _check_real_capture(trial)


class Trial:
    """Passes through a module, each from the same state and with the same random numbers."""

    def __init__(self, module: Module, examples: tuple[Any, ...]) -> None:
        self.module, self.variables = module, module.variables()
        self.start = [(v, v.data.copy()) for v in self.variables.values()]
        self.examples = [
            to_numpy(x) if device.is_array(x) or isinstance(x, Tensor) else x for x in examples
        ]
        self.wide = any(v.dtype == np.float64 for v in self.variables.values())
        self.grads: dict[str, Any] = {}
        self.computed: list[Any] = []

    @contextlib.contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        layers = [(layer, dict(vars(layer))) for layer in self.module.modules().values()]
        variables = [(v, v.data, v.grad) for v in self.variables.values()]
        for variable in self.variables.values():
            variable.data = host_use.watched(variable.data)
        try:
            yield
        finally:
            self._rewind()
            for variable, data, grad in variables:
                variable.data, variable.grad = data, grad
            for layer, before in layers:
                vars(layer).clear()
                vars(layer).update(before)

    def inspect(self, scale: float = 1.0) -> Inspector:
        inspector = Inspector(allows_float64=self.wide)
        token = host_use.report.set(inspector.breaks_capture)
        try:
            self.run(tracing.observing(inspector), scale, inspector)
        finally:
            host_use.report.reset(token)
        return inspector

    def run(self, watching: Any, scale: float = 1.0, inspector: Inspector | None = None) -> None:
        self._rewind()
        inputs = self.inputs(scale)
        with random.drawing_from(random.Generator(0)), watching:
            outputs = _tensors_in(self.module(*inputs))
            if inspector:
                self._check_leaves(outputs, inputs, inspector)
            _go_back(outputs)
        self.grads = {name: v.grad for name, v in self.variables.items() if v.requires_grad}
        self.computed = [*outputs, *self.grads.values(), *(x.grad for x in _tensors_in(inputs))]

    def inputs(self, scale: float = 1.0) -> list[Any]:
        def as_input(x: np.ndarray) -> Tensor:
            floats = x.dtype.kind == "f"
            tensor = Tensor(
                x * scale if floats else x, floats, np.float64 if self.wide else np.float32
            )
            tensor.data = host_use.watched(tensor.data)
            return tensor

        return [as_input(x) if isinstance(x, np.ndarray) else x for x in self.examples]

    def _rewind(self) -> None:
        for variable, value in self.start:
            variable.data[...], variable.grad = value, None

    def _check_leaves(self, outputs: list[Tensor], inputs: list[Any], inspector: Inspector) -> None:
        if made := self.module.variables().keys() - self.variables.keys():
            raise Fault(
                f"{_place_of_variable(self.module, min(made), 'forward')}: {min(made)} is made in "
                "forward, too late for an optimizer or for loading. Make it in __init__."
            )
        known = {id(x) for x in (*self.variables.values(), *inputs)}
        for node in nodes_of(*outputs):
            for source in sources_of(node):
                trained = source.requires_grad or isinstance(source, Variable)
                if node.op and trained and source.op is None and id(source) not in known:
                    raise Fault(
                        f"{inspector.origins[node.op]}: this uses a tensor of shape {source.shape} "
                        "that would be neither trained nor saved. Make it an nn.Parameter; keep "
                        "it as an attribute of the module, or in a list or a dict there."
                    )


def _tensors_in(nest: Any) -> list[Tensor]:
    if isinstance(nest, dict | list | tuple):
        parts = nest.values() if isinstance(nest, dict) else nest
        return [tensor for part in parts for tensor in _tensors_in(part)]
    return [nest] if isinstance(nest, Tensor) else []


def _go_back(outputs: list[Tensor]) -> None:
    if tracked := [output.sum() for output in outputs if output.requires_grad]:
        sum(tracked[1:], tracked[0]).backward()


def _place_of_variable(root: Module, name: str, method: str = "__init__") -> str:
    """In the innermost of the user's own layers that holds it."""
    holders = [path for path in root.modules() if not path or name.startswith(f"{path}.")]
    owner = max(holders, key=lambda path: (not is_builtin(root.modules()[path]), len(path)))
    attribute = name.removeprefix(owner).lstrip(".").partition(".")[0]
    return attributes.place_of(root, (owner, attribute), method)


def _check_is_finite(trial: Trial) -> None:
    if not all(np.isfinite(to_numpy(x)).all() for x in trial.computed if x is not None):
        try:
            trial.run(stop_on_nan(infinity=True))
        except FloatingPointError as error:
            raise Fault(f"{error}.") from None


def _check_parameters(trial: Trial) -> None:
    for name, grad in trial.grads.items():
        if grad is None:
            raise Fault(
                f"{_place_of_variable(trial.module, name)}: {name} gets no gradient. Use it in "
                "forward, as a tensor; or if it is not to be trained, make it an nn.Buffer."
            )


def _check_nothing_is_lost(
    module: Module, held: dict[attributes.Attribute, list[Any]], rebuild: Callable | None
) -> None:
    now = attributes.contents(module)
    # An array that a pass replaces is a cache. One that stays is part of what the module computes.
    suspects = [
        attribute
        for attribute, leaves in held.items()
        for leaf in leaves
        if isinstance(leaf, Variable) or (not rebuild and getattr(leaf, "ndim", 0) > 0)
        if any(leaf is other for other in now.get(attribute, []))
    ]
    if rebuild:
        builds = []
        for seed in (1, 2):
            with random.drawing_from(random.Generator(seed)):
                builds.append(attributes.fingerprints(rebuild()))
        suspects += filter(None, [attributes.first_difference(*builds)])
    if suspects:
        raise Fault(
            f"{attributes.place_of(module, suspects[0], '__init__')}: saving would lose "
            f"self.{suspects[0][1]}. Keep it as an nn.Buffer, or if it is trained an nn.Parameter, "
            "directly or in a list or a dict."
        )


def _check_nothing_hidden_changes(trial: Trial, first: Inspector) -> None:
    """After a pass on other inputs, the first pass again must be just what it was."""
    before = attributes.fingerprints(trial.module)
    trial.inspect(scale=2)
    again = trial.inspect()
    if changed := attributes.first_difference(before, attributes.fingerprints(trial.module)):
        raise Fault(
            f"{attributes.place_of(trial.module, changed, 'forward')}: self.{changed[1]} changes "
            "from call to call. A CUDA graph would freeze it, and saving would lose it. Keep it in "
            "an nn.Buffer and use assign; for noise, use ops.rand or ops.randn."
        )
    for (place, result), (_, repeated) in zip(first.results, again.results, strict=False):
        if result != repeated:
            raise Fault(
                f"{place}: this differs between two passes from the same state, and a CUDA graph "
                "would freeze it. Draw noise with ops.rand or ops.randn, and count in an nn.Buffer."
            )


def _check_own_backwards(inspector: Inspector) -> None:
    for op, inputs, place in inspector.own_ops:
        if not op.exact_backward:
            continue
        given = [
            Tensor(x, dtype=x.dtype) if isinstance(x, np.ndarray) and not wanted else x
            for x, wanted in zip(inputs, op.needs_grad, strict=True)
        ]
        dtype = np.float64 if _works_in_float64(op, inputs) else np.float32
        if fault := gradient_fault(op, given, op.needs_grad, dtype):
            raise Fault(
                f"{place}: it {fault} If it is an estimate on purpose, set exact_backward = False."
            )


def _works_in_float64(op: Op, inputs: list[Any]) -> bool:
    """A kernel may have been written for float32 alone."""

    def output_in(dtype: Any) -> np.ndarray:
        tensors = [
            Tensor(x, dtype=dtype if x.dtype.kind == "f" else x.dtype)
            if isinstance(x, np.ndarray)
            else x
            for x in inputs
        ]
        with no_grad(), random.drawing_from(random.Generator(0)):
            return to_numpy(op(*tensors))

    try:
        wide = output_in(np.float64)
    except (TypeError, ValueError, AssertionError):
        return False
    narrow = output_in(np.float32)
    scale = np.abs(narrow[np.isfinite(narrow)]).max(initial=0)
    return wide.dtype == np.float64 and np.allclose(wide, narrow, rtol=0, atol=1e-2 * scale)


def _check_real_capture(trial: Trial) -> None:
    inputs = trial.inputs()
    leaves = [*trial.variables.values(), *_tensors_in(inputs)]

    @capture(strict=True)
    def the_module() -> list[Any]:
        outputs = _tensors_in(trial.module(*inputs))
        _go_back(outputs)
        grads = [leaf.grad for leaf in leaves]
        for leaf in leaves:
            leaf.grad = None
        return [outputs, grads]

    try:
        with random.drawing_from(random.Generator(0)):
            for _ in ("run", "record", "prove"):
                the_module()
    except CaptureError as error:
        raise Fault(str(error)) from error
