"""All of an optimizer but its update rule: flat buffers, clipping and state."""

import math
from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np

from nnet_gpu import device, state, streams, tracing
from nnet_gpu.autograd import Tensor, to_numpy
from nnet_gpu.kernels import optimizers as kernels
from nnet_gpu.kernels.formula import Value
from nnet_gpu.kernels.optimizers import Step
from nnet_gpu.optim.schedules import Schedule
from nnet_gpu.variables import Buffer, Parameter


class Options(TypedDict, total=False):
    """What every optimizer takes."""

    schedule: Schedule | None
    max_grad_norm: float | None
    max_grad_value: float | None


class Optimizer:
    """Trains parameters that it has laid side by side, so that two kernels update them all.

    Each gradient is first clipped to ±`max_grad_value`; then all are scaled together to a norm of
    at most `max_grad_norm`. A parameter with no gradient counts as having one of zero. `schedule`
    gives a factor on `lr` from the number of steps taken so far. `grad_norm` is a tensor that holds
    the last step's norm before that scaling, for logging.

    A subclass says how many `moments` it keeps for each weight, and writes `rule`.
    """

    moments: int = 0
    uses_layer_norm: bool = False

    def rule(self, weight: Value, grad: Value, moments: Any, step: Step) -> Value:
        """The new weight. Read and assign `moments[i]`, which start at zero.

        On the CPU the values are arrays. For a GPU they are symbols, and what is done to them
        becomes the kernel. So use arithmetic and the functions of `optim.formula`, and no `if`
        on a value.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a rule method.")

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: float,
        *,
        schedule: Schedule | None = None,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
    ) -> None:
        self.parameters = _trainable(parameters)
        self._schedule = schedule
        self._max_norm = _limit("max_grad_norm", max_grad_norm)
        self._max_value = _limit("max_grad_value", max_grad_value)
        first = self.parameters[0].data
        xp, dtype = device.module_of(first), first.dtype
        self._places = kernels.lay_out([parameter.size for parameter in self.parameters])
        size = self._places[-1].stop
        self._weights, self._grads = xp.zeros(size, dtype), xp.zeros(size, dtype)
        self._homes: list[Any] = [None] * len(self._places)
        self._move_parameters_in()
        # On the device, so that a graph sees them change.
        self._moments = Buffer(xp.zeros((self.moments, size), dtype))
        self._steps = Buffer(0, np.int64)
        self._lr = Buffer(0, dtype)
        self.lr = lr
        self.grad_norm = Buffer(0, dtype)

    @property
    def lr(self) -> float:
        return self._lr.item()

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr.assign(not_negative("lr", value))

    @property
    def scheduled_lr(self) -> float:
        """The rate that the next step will use."""
        return self.lr * (self._schedule(float(self._steps.item())) if self._schedule else 1)

    def minimize(self, loss: Tensor) -> None:
        """One step down the gradient of `loss`."""
        self.zero_grad()
        loss.backward()
        self.step()

    def step(self) -> None:
        """Update the parameters from their `.grad`, which this uses up."""
        tracing.call("step", self, self._step)

    def _step(self) -> None:
        streams.join_all()  # A branch may still be reading the weights.
        self._move_parameters_in()
        grads = [self._grad_of(parameter) for parameter in self.parameters]
        squares = kernels.collect(
            self._grads, grads, self._places, self._max_value, self._steps.data
        )
        kernels.update(
            self._weights,
            self._grads,
            self._moments.data,
            squares,
            self.grad_norm.data,
            self._steps.data,
            self._lr.data,
            self._layer_norms() if self.uses_layer_norm else None,
            self._scheduled_rule,
            self._max_norm,
        )
        for variable in (*self.parameters, self.grad_norm):
            variable.note_change()
        self.zero_grad()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def get_state(self) -> state.State:
        return {name: to_numpy(buffer) for name, buffer in self._buffers().items()}

    def set_state(self, values: state.State) -> None:
        state.assign(self._buffers(), values, type(self).__name__)

    def _scheduled_rule(self, weight: Value, grad: Value, moments: Any, step: Step) -> Value:
        if self._schedule:
            step = step._replace(lr=step.lr * self._schedule(step.number - 1))
        return self.rule(weight, grad, moments, step)

    def _layer_norms(self) -> device.Array:
        xp = device.module_of(self._grads)
        squares, norms = self._grads * self._grads, xp.zeros_like(self._grads)
        for place in self._places:
            norms[place] = xp.sqrt(squares[place].sum())
        return norms

    def _buffers(self) -> dict[str, Buffer]:
        return {"moments": self._moments, "steps": self._steps, "lr": self._lr}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A deep copy of a view is a view no longer."""
        vars(self).update(attributes)
        self._homes = [None] * len(self._places)

    def _move_parameters_in(self) -> None:
        """Needed once, and again only if another optimizer has taken a parameter since."""
        for i, (parameter, place) in enumerate(zip(self.parameters, self._places, strict=True)):
            if parameter.data is not self._homes[i]:
                self._homes[i] = self._weights[place].reshape(parameter.shape)
                parameter.move_to(self._homes[i])

    def _grad_of(self, parameter: Parameter) -> device.Array | None:
        if parameter.grad is None:
            return None
        grad = parameter.grad.data if isinstance(parameter.grad, Tensor) else parameter.grad
        grad = device.to_module(device.module_of(self._grads), grad, self._grads.dtype)
        if grad.shape != parameter.shape:
            raise ValueError(f"a parameter of shape {parameter.shape} has a grad of {grad.shape}.")
        return grad


def _trainable(parameters: Iterable[Parameter]) -> list[Parameter]:
    unique = {id(parameter): parameter for parameter in parameters}.values()
    if not all(isinstance(parameter, Parameter) for parameter in unique):
        raise TypeError("an optimizer trains nn.Parameters. Pass model.parameters().")
    trainable = [parameter for parameter in unique if parameter.requires_grad]
    if not trainable:
        raise ValueError("there is nothing to train: no parameter has requires_grad=True.")
    if len({(parameter.dtype, device.on_gpu(parameter.data)) for parameter in trainable}) > 1:
        raise TypeError("the parameters differ in dtype or device. Use an optimizer for each kind.")
    return trainable


def _limit(name: str, value: float | None) -> float:
    if value is not None and not value > 0:
        raise ValueError(f"{name} must be above 0, or None for no clipping, not {value}.")
    return math.inf if value is None else float(value)


def fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
    return float(value)


def positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, not {value}.")
    return float(value)


def not_negative(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be 0 or more, not {value}.")
    return float(value)


def average(old: Value, new: Value, decay: float) -> Value:
    return decay * old + (1 - decay) * new
