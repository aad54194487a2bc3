import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import nnet_gpu as nn
from nnet_gpu import losses, ops, testing
from nnet_gpu.ops import activations
from tests.pytorch_suite.functions import channels_last, with_options
from tests.reference import assert_matches_torch, normal

MODES = ["constant", "edge", "reflect", "wrap"]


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
    check_index(shape, key)


def check_index(shape, key):
    places = np.arange(np.prod(shape)).reshape(shape)
    x = nn.Tensor(places, requires_grad=True)
    picked = x[key]
    picked.sum().backward()
    assert np.array_equal(picked.data, places[key])
    assert np.array_equal(x.grad.ravel(), np.bincount(np.ravel(places[key]), minlength=x.size))


@given(st.data())
def test_arrays_mixed_with_slices_and_masks(data):
    shape = (3, 4, 2, 2)
    parts = [
        st.slices(size)
        | st.integers(-size, size - 1)
        | st.lists(st.integers(-size, size - 1), min_size=2, max_size=2)
        | st.just(np.arange(size) < 2)
        for size in shape
    ]
    key = list(data.draw(st.tuples(*parts))[: data.draw(st.integers(1, 4))])
    key.insert(data.draw(st.integers(0, len(key))), None)
    check_index(shape, tuple(key))


@given(npst.array_shapes(max_dims=4, max_side=3), st.booleans(), st.data())
def test_any_reduction_has_numpys_value_and_the_slope_that_can_be_measured(shape, keepdims, data):
    axis = data.draw(st.none() | npst.valid_tuple_axes(len(shape), min_size=1))
    name, x = data.draw(st.sampled_from(["sum", "mean", "max", "min", "var"])), normal(*shape)
    expected = getattr(np, name)(x, axis=axis, keepdims=keepdims)
    np.testing.assert_allclose(getattr(ops, name)(x, axis, keepdims), expected, strict=True)
    testing.check_gradients(lambda x: getattr(ops, name)(x, axis, keepdims), x)


@given(st.integers(1, 4), st.integers(0, 9), st.integers(0, 9), st.sampled_from(MODES))
def test_any_padding_is_numpys(size, before, after, mode):
    x = normal(size, 2)
    assert np.array_equal(ops.pad(x, (before, after), mode), np.pad(x, (before, after), mode))


@settings(max_examples=15)
@given(st.tuples(*[st.integers(1, 4)] * 4), st.integers(0, 2), st.booleans())
def test_any_pooling_and_transposed_convolution(backend, sizes, padding, maximum):
    kernel, stride, dilation, slack = sizes
    x, padding = normal(2, kernel + slack, 3), min(padding, kernel // 2)
    name, sliding = "max_pool1d" if maximum else "avg_pool1d", (kernel, stride, padding)
    pools = with_options(getattr(ops, name), *sliding), channels_last(getattr(F, name), *sliding)
    assert_matches_torch(*pools, x)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options["output_padding"] = slack % stride
    ours = with_options(ops.conv_transpose1d, **options)
    assert_matches_torch(
        ours, channels_last(F.conv_transpose1d, **options), x, normal(3, kernel, 2)
    )


def test_a_transposed_convolution_with_same_padding_multiplies_the_size():
    y = ops.conv_transpose2d(normal(1, 5, 4, 2), normal(2, 3, 4, 3), stride=2, padding="same")
    assert y.shape == (1, 10, 8, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", activations.BY_NAME)
def test_no_activation_overflows_far_out(name):
    x = nn.Tensor([-1e4, -100, 0, 100, 1e4], requires_grad=True)
    (y := getattr(ops, name)(x)).sum().backward()
    assert np.isfinite([y.data, x.grad]).all()


@pytest.mark.parametrize("labels", [[1], [[0, 1, 0]]])
def test_cross_entropy_with_a_class_that_is_masked_out(backend, labels):
    logits = nn.Tensor([[-np.inf, 3, 3]], requires_grad=True)
    (loss := losses.cross_entropy(logits, labels)).backward()
    assert loss.item() == pytest.approx(np.log(2))
    np.testing.assert_allclose(nn.to_numpy(logits.grad), [[0, -0.5, 0.5]], atol=1e-6)


def test_unsigned_integers_do_not_wrap_around(backend):
    x, y = (nn.Tensor(values, dtype=np.uint8) for values in ([1, 2, 200], [3, 4, 202]))
    results = x.min(), ops.softmax(x)[2], losses.mae(x, y), ops.logsumexp(x)
    assert [result.item() for result in results] == [1, 1, 2, 200]
    assert ops.standardize(x).dtype == results[-1].dtype == np.float32


def test_the_deviation_of_equal_values_has_a_gradient_of_zero():
    x = nn.Tensor([2, 2, 2], requires_grad=True)
    x.std().backward()
    assert x.grad.tolist() == [0, 0, 0]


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
        (lambda x: losses.cross_entropy(x, [0, 4, 1]), "from 0 to 3, not 4"),
        (lambda x: losses.cross_entropy(x, [[0], [1], [2]]), r"class numbers of shape \(3,\)"),
        (lambda x: losses.mae(x, x, sample_weight=x[0]), r"sample_weight of shape \(3,\)"),
        (lambda x: ops.split(x, 2), "equal parts"),
        (lambda x: x.clamp(1, 0), "Swap"),
        (lambda x: ops.linear(x, x.T), r"\(…, 3\), not \(3, 4\)"),
        (lambda x: ops.linear(x, x, x[0]), r"bias must have shape \(3,\)"),
    ],
)
def test_a_mistake_is_explained(mistake, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake(nn.Tensor(normal(3, 4)))


def test_an_op_with_slots_keeps_them_in_each_call():
    class Scale(nn.Op):
        __slots__ = ("factor",)

        def forward(self, x):
            return x * self.factor

    scale = Scale()
    scale.factor = 3
    assert scale(nn.Tensor(2)).item() == 6
