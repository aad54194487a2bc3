import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import nnet_gpu as nn
from nnet_gpu import losses, ops
from tests.reference import assert_matches_torch, normal

PICKS = np.array([[0, 0, 3], [2, 1, 2], [3, 3, 3]])
ROWS = np.array([[0, 2, 1, 1], [0, 0, 1, 2]])

# Ours, PyTorch's (None where it is spelled the same), and the shapes of the inputs.
CASES = {
    "add": (lambda a, b: a + b, None, (3, 1), (2, 1, 4)),
    "subtract": (lambda a, b: 1 - a - b, None, (3, 4), (4,)),
    "multiply": (lambda a, b: -a * b * 3, None, (), (3, 4)),
    "divide": (lambda a, b: a / b + 2 / a, None, (3, 4), (3, 1)),
    "power": (lambda a, b: abs(a) ** b + a**2 + 2**b + a**0, None, (3, 4), (4,)),
    "exp": (ops.exp, torch.exp, (5,)),
    "log": (lambda x: ops.log(x * x), lambda x: (x * x).log(), (5,)),
    "sqrt": (lambda x: ops.sqrt(x * x + 1), lambda x: (x * x + 1).sqrt(), (5,)),
    "relu": (ops.relu, torch.relu, (30, 11)),
    "clamp": (lambda x: x.clamp(-0.5, 0.3) + x.clamp(min=0) * x.clamp(max=0.5), None, (4, 5)),
    "sum": (lambda x: x.sum(axis=(0, -1), keepdims=True) + x.sum(), None, (2, 3, 4)),
    "mean": (lambda x: x.mean(axis=1) * x.mean(), None, (2, 3, 4)),
    "max": (lambda x: x.max(axis=(0, 2)) + x.max(), lambda x: x.amax((0, 2)) + x.max(), (2, 3, 4)),
    "min": (lambda x: x.min(-1, keepdims=True), lambda x: x.amin(-1, keepdim=True), (3, 4)),
    "reshape": (lambda x: x.T.reshape(2, -1) * x.reshape((2, 6)), None, (3, 4)),
    "transpose": (lambda x: x.transpose(1, -1, 0), lambda x: x.permute(1, 2, 0), (2, 3, 4)),
    "slice": (lambda x: x[1:, None, ..., ::2] * x[0, -1], None, (3, 4)),
    "repeated rows": (lambda x: x[[0, 0, 2]], None, (3, 4)),
    "rows and columns": (lambda x: x[np.arange(3), np.array([1, -1, 1])], None, (3, 4)),
    "mask": (lambda x: x[np.array([True, False, True]), 1:], None, (3, 4)),
    "gather": (lambda x: x.gather(1, PICKS), lambda x: x.gather(1, torch.tensor(PICKS)), (3, 4)),
    "gather rows": (lambda x: x.gather(0, ROWS), lambda x: x.gather(0, torch.tensor(ROWS)), (3, 4)),
    "gather the best": (
        lambda a, b: a.gather(-1, b.argmax(-1, keepdims=True)) * b,
        None,
        (5, 18),
        (5, 18),
    ),
    "matmul": (lambda a, b: a @ b, None, (2, 1, 3, 4), (3, 4, 5)),
    "matmul of vectors": (lambda a, b: b @ (b @ a), None, (4, 4), (4,)),
    "linear": (ops.linear, F.linear, (2, 3, 4), (5, 4), (5,)),
    "huber": (losses.huber, F.huber_loss, (700,), (700,)),
    "huber, summed": (
        lambda a, b: losses.huber(a, b, delta=0.3, reduction="sum"),
        lambda a, b: F.huber_loss(a, b, delta=0.3, reduction="sum"),
        (4, 5),
        (4, 5),
    ),
    "mse": (losses.mse, F.mse_loss, (4, 5), (4, 5)),
    "mse, each": (
        lambda a, b: losses.mse(a, b, "none"),
        lambda a, b: F.mse_loss(a, b, reduction="none"),
        (4, 5),
        (4, 5),
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(backend, name, dtype, tolerance):
    ours, theirs, *shapes = CASES[name]
    arrays = [normal(*shape, seed=i).astype(dtype) for i, shape in enumerate(shapes)]
    assert_matches_torch(ours, theirs or ours, *arrays, tolerance=tolerance)


@given(npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=3))
def test_any_two_shapes_that_broadcast(shapes):
    def function(a, b):
        return a * b - b

    a, b = shapes.input_shapes
    assert_matches_torch(function, function, normal(*a), normal(*b, seed=1))


@given(st.data())
def test_any_index_sends_each_gradient_to_the_element_that_numpy_picks(data):
    shape = (3, 4, 2)
    key = data.draw(
        npst.basic_indices(shape, allow_newaxis=True) | npst.integer_array_indices(shape)
    )
    places = np.arange(24).reshape(shape)
    x = nn.Tensor(places, requires_grad=True)
    picked = x[key]
    picked.sum().backward()
    assert np.array_equal(picked.data, places[key])
    assert np.array_equal(x.grad.ravel(), np.bincount(np.ravel(places[key]), minlength=24))


def test_an_index_into_more_elements_than_there_are_threads(backend):
    x = nn.Tensor(np.zeros(20_000, np.float32), requires_grad=True)
    x[[19_999, 5, 8197, 5]].sum().backward()
    grad = nn.to_numpy(x.grad)
    assert (grad[[5, 8197, 19_999]].tolist(), grad.sum()) == ([2, 1, 1], 4)


def test_powers_of_zero_have_finite_slopes():
    x, exponent = (nn.Tensor(v, requires_grad=True) for v in ([0, 0, 0], [0, 1, 2]))
    (x**exponent).sum().backward()
    assert (x.grad.tolist(), exponent.grad.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_nan_is_never_hidden(every_backend):
    x = nn.Tensor([[np.nan, 1]])
    outputs = (
        ops.relu(x),
        x.clamp(-1, 1),
        ops.linear(x, np.ones((1, 2), np.float32), activation="relu"),
        losses.huber(x, [[0, 0]]),
    )
    assert all(np.isnan(nn.to_numpy(output).flat[0]) for output in outputs)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x: losses.mse(x[:, :1], x[:, 0]), r"\(3, 1\) and the target \(3,\)"),
        (lambda x: losses.huber(x, x, reduction="avg"), "mean"),
        (lambda x: x.gather(1, np.array([0, 1, 2])), r"\(3, any\)"),
        (lambda x: x[nn.Tensor([0, 1])], "dtype=int"),
        (lambda x: x @ x, r"\(3, 4\) and \(3, 4\)"),
        (lambda x: x.clamp(1, 0), "Swap"),
        (lambda x: ops.linear(x, x.T), r"\(…, 3\), not \(3, 4\)"),
        (lambda x: ops.linear(x, x, x[0]), r"bias must have shape \(3,\)"),
    ],
)
def test_a_mistake_is_explained(mistake, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake(nn.Tensor(normal(3, 4)))
