"""Ops and losses: ours, PyTorch's (None where it is spelled the same), and the inputs' shapes.

A case is named after the function that it covers, and then, after a comma, what is special in it.
"""

import numpy as np
import torch
import torch.nn.functional as F

from nnet_gpu import losses, ops

PICKS = np.array([[0, 0, 3], [2, 1, 2], [3, 3, 3]])
ROWS = np.array([[0, 2, 1, 1], [0, 0, 1, 2]])
LABELS = np.array([[2, 0, 3], [1, 1, 0]])
WEIGHTS = np.array([0.5, 2], np.float32)


def channels_last(function, *arguments, **options):
    """PyTorch's function, on our layout of images and of weights."""

    def moved(*tensors):
        tensors = [t.movedim(-1, 1) if t.ndim > 2 else t for t in tensors]
        return function(*tensors, *arguments, **options).movedim(1, -1)

    return moved


def with_options(function, *arguments, **options):
    return lambda *tensors: function(*tensors, *arguments, **options)


def of_positives(function):
    return lambda x: function(x * x + 0.1)


def with_ties(function):
    return lambda a, b: function(a, b) + function(a, a.detach())


def as_mask(compare):
    return lambda a, b: compare(a.clamp(-0.5, 0.5), b.clamp(-0.5, 0.5)) * a + b


def weighted(loss):
    def torch_loss(*tensors):
        each = loss(*tensors, reduction="none")
        return (each * torch.tensor(WEIGHTS).reshape(2, *[1] * (each.ndim - 1))).mean()

    return torch_loss


def torch_cross_entropy(logits, reduction="mean"):
    return F.cross_entropy(logits.movedim(-1, 1), torch.tensor(LABELS), reduction=reduction)


OPS = {
    "add": (lambda a, b: a + b, None, (3, 1), (2, 1, 4)),
    "subtract": (lambda a, b: 1 - a - b, None, (3, 4), (4,)),
    "multiply": (lambda a, b: -a * b * 3, None, (), (3, 4)),
    "divide": (lambda a, b: a / b + 2 / a, None, (3, 4), (3, 1)),
    "power": (lambda a, b: abs(a) ** b + a**2 + 2**b + a**0, None, (3, 4), (4,)),
    "clamp": (lambda x: x.clamp(-0.5, 0.3) + x.clamp(min=0) * x.clamp(max=0.5), None, (4, 5)),
    "sum": (lambda x: x.sum(axis=(0, -1), keepdims=True) + x.sum(), None, (2, 3, 4)),
    "mean": (lambda x: x.mean(axis=1) * x.mean(), None, (2, 3, 4)),
    "max": (lambda x: x.max(axis=(0, 2)) + x.max(), lambda x: x.amax((0, 2)) + x.max(), (2, 3, 4)),
    "min": (lambda x: x.min(-1, keepdims=True), lambda x: x.amin(-1, keepdim=True), (3, 4)),
    "var": (lambda x: x.var((0, 2)), lambda x: x.var((0, 2), correction=0), (2, 3, 4)),
    "std": (lambda x: x.std(1, True, ddof=1), lambda x: x.std(1, keepdim=True), (3, 4)),
    "logsumexp": (with_options(ops.logsumexp, -1), with_options(torch.logsumexp, -1), (3, 4)),
    "logsumexp, of all": (
        lambda x: ops.logsumexp(x * 900),
        lambda x: (x * 900).logsumexp((0, 1)),
        (3, 4),
    ),
    "argmax": (lambda a, b: a.gather(-1, b.argmax(-1, keepdims=True)) * b, None, (5, 18), (5, 18)),
    "argmin": (lambda x: x[x.argmin(0)], None, (3, 4)),
    "reshape": (lambda x: x.T.reshape(2, -1) * x.reshape((2, 6)), None, (3, 4)),
    "transpose": (lambda x: x.transpose(1, -1, 0), lambda x: x.permute(1, 2, 0), (2, 3, 4)),
    "swapaxes": (lambda x: x.swapaxes(0, -1), None, (2, 3, 4)),
    "squeeze": (lambda x: x.squeeze(0) * x.squeeze(), None, (1, 3, 1)),
    "expand_dims": (lambda x: ops.expand_dims(x, (0, -1)), lambda x: x[None, ..., None], (3,)),
    "broadcast_to": (
        with_options(ops.broadcast_to, (2, 3, 4)),
        lambda x: x.expand(2, 3, 4),
        (3, 1),
    ),
    "astype": (
        lambda x: (x.astype(np.float64) * (x * 3).astype(int)).astype(x.dtype),
        lambda x: x * (x * 3).long(),
        (3, 4),
    ),
    "index, by slices": (lambda x: x[1:, None, ..., ::2] * x[0, -1], None, (3, 4)),
    "index, backwards": (lambda x: x[::-1, 3:0:-2], lambda x: x.flip(0)[:, [3, 1]], (3, 4)),
    "index, of repeated rows": (lambda x: x[ROWS], None, (3, 4, 2)),
    "index, by two arrays": (lambda x: x[ROWS, -ROWS], None, (3, 4)),
    "index, by lists": (lambda x: x[[0, 0], None, :, [1, 1]], None, (3, 4, 2, 2)),
    "index, after an ellipsis": (lambda x: x[..., PICKS], None, (2, 3, 4)),
    "index, by a mask": (lambda x: x[np.array([True, False, True]), 1:], None, (3, 4)),
    "index, by a comparison": (lambda x: x[x[..., 0] > 0], None, (3, 4, 2)),
    "gather": (lambda x: x.gather(1, PICKS), lambda x: x.gather(1, torch.tensor(PICKS)), (3, 4)),
    "gather, rows": (
        lambda x: x.gather(0, ROWS),
        lambda x: x.gather(0, torch.tensor(ROWS)),
        (3, 4),
    ),
    "concatenate": (
        lambda a, b: ops.concatenate([a, b, a], -1),
        lambda a, b: torch.cat([a, b, a], -1),
        (2, 3),
        (2, 1),
    ),
    "stack": (lambda *xs: ops.stack(xs, -2), lambda *xs: torch.stack(xs, -2), (2, 3), (2, 3)),
    "split": (
        lambda x: (parts := ops.split(x, 5, -1))[0] * parts[3] - parts[4],
        lambda x: (parts := x.chunk(5, -1))[0] * parts[3] - parts[4],
        (2, 10),
    ),
    "split, at indices": (lambda x: ops.split(x, [1, -2, 9])[1], lambda x: x[1:-2], (6, 2)),
    "pad": (
        with_options(ops.pad, [(1, 0), (2, 3)], constant_values=7),
        with_options(F.pad, (2, 3, 1, 0), value=7),
        (2, 3),
    ),
    "where": (
        lambda a, b: ops.where(a > 0, a, b),
        lambda a, b: torch.where(a > 0, a, b),
        (3, 4),
        (4,),
    ),
    "where, of numbers": (
        lambda x: x * ops.where(x > 0, 0.5, 2),
        lambda x: x * torch.where(x > 0, 0.5, 2),
        (3, 4),
    ),
    "less": (as_mask(lambda a, b: a < b), None, (9, 4), (4,)),
    "less_equal": (as_mask(lambda a, b: a <= b), None, (9, 4), (4,)),
    "greater": (as_mask(lambda a, b: a > b), None, (9, 4), (4,)),
    "greater_equal": (as_mask(lambda a, b: a >= b), None, (9, 4), (4,)),
    "equal": (as_mask(lambda a, b: a == b), None, (9, 4), (9, 4)),
    "not_equal": (as_mask(lambda a, b: a != b), None, (9, 4), (9, 4)),
    "logical_and": (as_mask(lambda a, b: (a > 0) & (b > 0)), None, (9, 4), (9, 1)),
    "logical_or": (as_mask(lambda a, b: (a > 0) | (b > 0)), None, (9, 4), (9, 1)),
    "logical_not": (as_mask(lambda a, b: ~(a > b) * 0.5), None, (9, 4), (4,)),
    "zeros": (lambda x: x + ops.zeros((2, 3)), lambda x: x + torch.zeros(2, 3), (3,)),
    "ones": (lambda x: x + ops.ones(3), lambda x: x + 1, (3,)),
    "arange": (
        lambda x: x * ops.arange(1, 2.5, 0.5),
        lambda x: x * torch.arange(1, 2.5, 0.5),
        (3,),
    ),
    "matmul": (lambda a, b: a @ b, None, (2, 1, 3, 4), (3, 4, 5)),
    "matmul, of vectors": (lambda a, b: b @ (b @ a), None, (4, 4), (4,)),
    "linear": (ops.linear, F.linear, (2, 3, 4), (5, 4), (5,)),
    "standardize": (ops.standardize, with_options(F.layer_norm, (4,)), (3, 4)),
    "elliott": (ops.elliott, lambda x: (1 + F.softsign(x)) / 2, (30,)),
    "leaky_relu": (with_options(ops.leaky_relu, 0.2), with_options(F.leaky_relu, 0.2), (30,)),
    "elu": (with_options(ops.elu, 0.5), with_options(F.elu, 0.5), (30,)),
    "softmax": (with_options(ops.softmax, 0), with_options(F.softmax, 0), (3, 4)),
    "log_softmax": (ops.log_softmax, with_options(F.log_softmax, -1), (3, 4)),
    "upsample": (
        with_options(ops.upsample, (2, 3)),
        channels_last(F.interpolate, scale_factor=(2, 3)),
        (2, 3, 2, 3),
    ),
    "upsample, linearly": (
        with_options(ops.upsample, (2, 3), "linear"),
        channels_last(F.interpolate, scale_factor=(2, 3), mode="bilinear"),
        (2, 3, 4, 3),
    ),
}
for name in ("abs", "cos", "erf", "exp", "expm1", "floor", "sign", "sin", "square", "tanh"):
    OPS[name] = (getattr(ops, name), getattr(torch, name), (30,))
for name in ("gelu", "relu", "sigmoid", "silu", "softplus"):
    OPS[name] = (getattr(ops, name), getattr(F, name), (30, 11))
for name in ("log", "log1p", "sqrt"):
    OPS[name] = (of_positives(getattr(ops, name)), of_positives(getattr(torch, name)), (30,))
for name in ("maximum", "minimum"):
    OPS[name] = (with_ties(getattr(ops, name)), with_ties(getattr(torch, name)), (3, 4), (4,))
for ours, theirs in {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}.items():
    pads = (
        with_options(ops.pad, [(0, 0), (1, 2), (3, 0)], ours),
        with_options(F.pad, (3, 0, 1, 2), theirs),
    )
    OPS[f"pad, {ours}"] = (*pads, (2, 3, 4))
for rank in (1, 2, 3):
    image, kernel = (2, *(7, 6, 5)[:rank], 3), (3, 2, 2)[:rank]
    sliding = {"stride": 2, "padding": 1}
    for name, options, shapes in [
        (f"conv{rank}d", sliding | {"dilation": 2}, [(4, *kernel, 3), (4,)]),
        (f"conv_transpose{rank}d", sliding | {"output_padding": 1}, [(3, *kernel, 4), (4,)]),
        (f"max_pool{rank}d", sliding | {"kernel_size": 3}, []),
        (f"avg_pool{rank}d", sliding | {"kernel_size": 3}, []),
    ]:
        pair = (
            with_options(getattr(ops, name), **options),
            channels_last(getattr(F, name), **options),
        )
        OPS[name] = (*pair, image, *shapes)
OPS["max_pool2d, with ties"] = (
    lambda x: ops.max_pool2d(ops.sign(x) + (x - x.detach()), 2),
    lambda x: channels_last(F.max_pool2d, 2)(x.sign() + (x - x.detach())),
    (2, 5, 5, 3),
)

LOSSES = {
    "huber": (losses.huber, F.huber_loss, (700,), (700,)),
    "huber, summed": (
        with_options(losses.huber, delta=0.3, reduction="sum"),
        with_options(F.huber_loss, delta=0.3, reduction="sum"),
        (4, 5),
        (4, 5),
    ),
    "cross_entropy": (lambda z: losses.cross_entropy(z, LABELS), torch_cross_entropy, (2, 3, 4)),
    "cross_entropy, weighted": (
        lambda z: losses.cross_entropy(z, LABELS, sample_weight=WEIGHTS),
        weighted(torch_cross_entropy),
        (2, 3, 4),
    ),
    "cross_entropy, at extreme logits": (
        lambda z: losses.cross_entropy(z * 1e4, LABELS),
        lambda z: torch_cross_entropy(z * 1e4),
        (2, 3, 4),
    ),
    "cross_entropy, of probabilities": (
        lambda z, t: losses.cross_entropy(z, ops.softmax(t)),
        lambda z, t: F.cross_entropy(z, t.softmax(-1)),
        (3, 4),
        (3, 4),
    ),
    "binary_cross_entropy_with_logits, at extreme logits": (
        lambda z, t: losses.binary_cross_entropy_with_logits(z * 1e4, ops.sigmoid(t)),
        lambda z, t: F.binary_cross_entropy_with_logits(z * 1e4, t.sigmoid()),
        (3, 4),
        (3, 4),
    ),
}
for name, theirs in [
    ("mse", F.mse_loss),
    ("mae", F.l1_loss),
    ("huber", F.huber_loss),
    ("binary_cross_entropy", F.binary_cross_entropy),
    ("binary_cross_entropy_with_logits", F.binary_cross_entropy_with_logits),
]:
    ours = getattr(losses, name)
    for variant, pair in {
        "averaged": (ours, theirs),
        "each": (with_options(ours, reduction="none"), with_options(theirs, reduction="none")),
        "weighted": (lambda a, b, f=ours: f(a, b, sample_weight=WEIGHTS), weighted(theirs)),
    }.items():
        within_0_and_1 = [lambda a, b, f=f: f(1 / (1.2 + a * a), 1 / (1 + b * b)) for f in pair]
        LOSSES[f"{name}, {variant}"] = (*within_0_and_1, (2, 5), (2, 5))
