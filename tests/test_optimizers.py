import numpy as np
import pytest
import torch

import nnet_gpu as nn
from nnet_gpu import optim, state
from tests.reference import normal

RULES = {
    "sgd": (optim.SGD, torch.optim.SGD, {}),
    "sgd with momentum": (optim.SGD, torch.optim.SGD, {"momentum": 0.9}),
    "rmsprop": (optim.RMSProp, torch.optim.RMSprop, {}),
    "centred rmsprop": (optim.RMSProp, torch.optim.RMSprop, {"alpha": 0.9, "centered": True}),
    "adam": (optim.Adam, torch.optim.Adam, {}),
    "adam with no momentum": (optim.Adam, torch.optim.Adam, {"betas": (0.0, 0.9), "eps": 1e-3}),
}


def follow_pytorch(rule, shapes, dtype, tolerance, max_norm=None, max_value=None):
    our_class, their_class, options = RULES[rule]
    ours = [nn.Parameter(normal(*shape).astype(dtype)) for shape in shapes]
    theirs = [torch.tensor(nn.to_numpy(p), dtype=torch.float64) for p in ours]
    our_optimizer = our_class(
        ours, 0.01, max_grad_norm=max_norm, max_grad_value=max_value, **options
    )
    their_optimizer = their_class(theirs, 0.01, **options)
    for step in range(10):
        for i, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            # Small on some steps, so that the norm is below its limit too.
            our.grad = np.asarray(
                normal(*our.shape, seed=100 * step + i) / 100 ** (step % 2), dtype
            )
            their.grad = torch.tensor(our.grad, dtype=torch.float64)
        if max_value:
            torch.nn.utils.clip_grad_value_(theirs, max_value)
        if max_norm:
            torch.nn.utils.clip_grad_norm_(theirs, max_norm)
        our_optimizer.step()
        their_optimizer.step()
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(nn.to_numpy(our), their, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
@pytest.mark.parametrize("rule", RULES)
def test_ten_steps_match_pytorch(backend, rule, dtype, tolerance):
    follow_pytorch(rule, [(3, 5), (), (7,)], dtype, tolerance)


@pytest.mark.parametrize(("max_norm", "max_value"), [(5.0, None), (None, 0.5), (5.0, 0.5)])
def test_clipping_over_many_and_large_parameters(backend, max_norm, max_value):
    shapes = [(200, 201), *((size,) for size in range(1, 20))]
    # PyTorch adds 1e-6 to the norm that it divides by.
    follow_pytorch("sgd with momentum", shapes, np.float64, 1e-8, max_norm, max_value)


def after_gradients(make, *grads):
    weight = nn.Parameter([1.0])
    optimizer = make([weight])
    for grad in grads:
        optimizer.minimize((weight * grad).sum())
    return weight, optimizer


@pytest.mark.parametrize(("inside", "expected"), [(False, 0.5), (True, 0.900496)])
def test_where_rmsprop_puts_epsilon(backend, inside, expected):
    weight, _ = after_gradients(
        lambda p: optim.RMSProp(p, 0.1, 0.99, 0.01, eps_inside_root=inside), 0.1
    )
    assert weight.item() == pytest.approx(expected, abs=1e-6)


def test_centred_rmsprop_survives_a_steady_gradient(backend):
    weight, _ = after_gradients(lambda p: optim.RMSProp(p, 1e-9, 0.5, centered=True), *[0.7] * 60)
    assert np.isfinite(weight.item())


def test_adam_resumes_with_its_step_count(backend, tmp_path):
    weight, adam = after_gradients(lambda p: optim.Adam(p, 0.1), 1)
    assert weight.item() == pytest.approx(0.9)
    state.save(tmp_path / "adam", adam.get_state(), "optimizer")
    resumed = optim.Adam([weight])
    resumed.set_state(state.load(tmp_path / "adam", "optimizer"))
    resumed.minimize(-weight.sum())
    assert weight.item() == pytest.approx(0.905263, abs=1e-6)


def test_a_parameter_with_no_gradient_keeps_no_stale_one(backend):
    a, b = nn.Parameter([0.0]), nn.Parameter([0.0])
    sgd = optim.SGD([a, b, a], lr=1)
    sgd.minimize((a + b).sum())
    sgd.minimize(a.sum())
    assert (a.item(), b.item()) == (-2, -1)


def test_backward_refuses_weights_that_have_changed_since_forward():
    weight = nn.Parameter([2.0])
    first, second, needs_no_values = (weight * weight).sum(), (weight * weight).sum(), weight + 1
    optim.SGD([weight], lr=1).minimize(first)
    needs_no_values.backward()
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        second.backward()


def test_two_optimizers_can_share_a_parameter(backend):
    weight = nn.Parameter([0.0])
    small, large = optim.SGD([weight], lr=1), optim.SGD([weight], lr=10)
    for optimizer in (small, large, small):
        optimizer.minimize(weight.sum())
    assert weight.item() == -12


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda p: optim.Adam([]), "nothing to train"),
        (lambda p: optim.Adam([nn.Tensor(1, requires_grad=True)]), "model.parameters"),
        (lambda p: optim.Adam(p, lr=-1), "lr"),
        (lambda p: optim.Adam(p, betas=(0.9, 1)), "below 1"),
        (lambda p: optim.SGD(p, max_grad_norm=0), "None for no clipping"),
        (lambda p: optim.SGD([*p, nn.Parameter(np.zeros(1))]), "dtype"),
    ],
)
def test_a_mistake_is_explained(mistake, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake([nn.Parameter([1.0])])
