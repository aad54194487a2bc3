"""Holding our results to PyTorch's in float64."""

import numpy as np
import torch
import torch.nn.functional as F

import nnet_gpu as nn


def assert_matches_torch(ours, theirs, *arrays, tolerance=1e-10):
    """The same values and gradients. The output's gradient is small integers, so that with such
    inputs even TF32 is exact and `tolerance` can be 0.
    """
    our_inputs = [nn.Tensor(array, requires_grad=True) for array in arrays]
    their_inputs = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    our_output, their_output = ours(*our_inputs), theirs(*their_inputs)
    assert our_output.dtype == np.result_type(*arrays)
    grad = small_integers(their_output.shape, seed=99)
    our_output.backward(grad)
    their_output.backward(torch.tensor(grad, dtype=torch.float64))
    pairs = [(our_output, their_output.detach())]
    pairs += [(x.grad, y.grad) for x, y in zip(our_inputs, their_inputs, strict=True)]
    for got, expected in pairs:
        got = nn.to_numpy(got)
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected.numpy(), rtol=tolerance, atol=tolerance)
    assert [x.grad.dtype for x in our_inputs] == [array.dtype for array in arrays]


def small_integers(shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-3, 4, tuple(shape)).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def torch_conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1):
    """With our layouts: channels last."""
    x, weight = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    return F.conv2d(x, weight, bias, stride, padding, dilation).permute(0, 2, 3, 1)
