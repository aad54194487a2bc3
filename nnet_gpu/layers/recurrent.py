"""Recurrent cells, which take one step, and layers that run them over a sequence.

In the equations, a = x W_ihᵀ + b_ih comes from the input and b = h W_hhᵀ + b_hh from the hidden
state. Each is cut into one part for each gate. Names and order are PyTorch's.
"""

from typing import Any, ClassVar, Literal

from nnet_gpu import ops
from nnet_gpu.autograd import Tensor
from nnet_gpu.layers.weights import check_sizes, uniform
from nnet_gpu.module import Module
from nnet_gpu.ops.activations import Activation, find_activation


class Cell(Module):
    """(batch, inputs) and a state, zeros by default → the next state. h is (batch, hidden)."""

    gates: ClassVar[int]

    def __init__(self, inputs: int, hidden: int) -> None:
        check_sizes(self, inputs, hidden)
        self.hidden, rows = hidden, self.gates * hidden
        self.weight_ih = uniform((rows, inputs), fan_in=hidden)
        self.weight_hh = uniform((rows, hidden), fan_in=hidden)
        self.bias_ih, self.bias_hh = uniform((rows,), hidden), uniform((rows,), hidden)

    def forward(self, x: Tensor, state: Any = None) -> Any:
        return self.step(self.from_input(x), state)

    def from_input(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight_ih, self.bias_ih)

    def from_hidden(self, h: Tensor) -> Tensor:
        return ops.linear(h, self.weight_hh, self.bias_hh)

    def or_zeros(self, state: Any, a: Tensor) -> Tensor:
        shape = (*a.shape[:-1], self.hidden)
        if state is not None and getattr(state, "shape", None) != shape:
            raise ValueError(
                f"expected a state of shape {shape}, not {getattr(state, 'shape', state)}."
            )
        return ops.zeros(shape, a.dtype) if state is None else state

    def step(self, a: Tensor, state: Any) -> Any:
        raise NotImplementedError


class RNNCell(Cell):
    """h′ = tanh(a + b), from (batch, inputs) and h: (batch, hidden)."""

    gates = 1

    def __init__(self, inputs: int, hidden: int, activation: Activation = "tanh") -> None:
        super().__init__(inputs, hidden)
        self.activation = find_activation(activation)

    def step(self, a: Tensor, state: Any) -> Tensor:
        return self.activation(a + self.from_hidden(self.or_zeros(state, a)))


class LSTMCell(Cell):
    """i, f, g, o = a + b;  c′ = σ(f) c + σ(i) tanh(g);  h′ = σ(o) tanh(c′)

    From (batch, inputs) and a state (h, c), each (batch, hidden), to (h′, c′).
    """

    gates = 4

    def step(self, a: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        h, c = (self.or_zeros(part, a) for part in ((None, None) if state is None else state))
        i, f, g, o = ops.split(a + self.from_hidden(h), 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        return ops.sigmoid(o) * ops.tanh(c), c


class GRUCell(Cell):
    """r = σ(a₁ + b₁);  z = σ(a₂ + b₂);  n = tanh(a₃ + r b₃);  h′ = (1 − z) n + z h

    From (batch, inputs) and h: (batch, hidden).
    """

    gates = 3

    def step(self, a: Tensor, state: Any) -> Tensor:
        h = self.or_zeros(state, a)
        a1, a2, a3 = ops.split(a, 3, axis=-1)
        b1, b2, b3 = ops.split(self.from_hidden(h), 3, axis=-1)
        n = ops.tanh(a3 + ops.sigmoid(a1 + b1) * b3)
        return n + ops.sigmoid(a2 + b2) * (h - n)


Returns = Literal["both", "sequence", "last"]


class Recurrent(Module):
    """Runs its cell along x: (batch, time, inputs), from a state that is zeros by default.

    It returns every h, as (batch, time, hidden), and the last state. Inside a Sequential, take only
    the first with `returns="sequence"`, or only the last h with `returns="last"`.
    """

    def __init__(self, cell: Cell, returns: Returns) -> None:
        if returns not in ("both", "sequence", "last"):
            raise ValueError(f'returns must be "both", "sequence" or "last", not {returns!r}.')
        self.cell, self.returns = cell, returns

    def forward(self, x: Tensor, state: Any = None) -> Any:
        if x.ndim != 3 or not x.shape[1]:
            raise ValueError(f"expected (batch, time, {self.cell.weight_ih.shape[1]}).")
        outputs = []
        # The inputs' part needs no state, so one product serves all the steps.
        for a in ops.split(self.cell.from_input(x), x.shape[1], axis=1):
            state = self.cell.step(a.squeeze(1), state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        if self.returns == "last":
            return outputs[-1]
        sequence = ops.stack(outputs, axis=1)
        return sequence if self.returns == "sequence" else (sequence, state)


class RNN(Recurrent):
    __doc__ = f"{RNNCell.__doc__}\n\n    {Recurrent.__doc__}"

    def __init__(
        self,
        inputs: int,
        hidden: int,
        activation: Activation = "tanh",
        *,
        returns: Returns = "both",
    ) -> None:
        super().__init__(RNNCell(inputs, hidden, activation), returns)


class LSTM(Recurrent):
    __doc__ = f"{LSTMCell.__doc__}\n    {Recurrent.__doc__}"

    def __init__(self, inputs: int, hidden: int, *, returns: Returns = "both") -> None:
        super().__init__(LSTMCell(inputs, hidden), returns)


class GRU(Recurrent):
    __doc__ = f"{GRUCell.__doc__}\n    {Recurrent.__doc__}"

    def __init__(self, inputs: int, hidden: int, *, returns: Returns = "both") -> None:
        super().__init__(GRUCell(inputs, hidden), returns)
