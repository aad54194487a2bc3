import numpy as np
import pytest

import nnet_gpu as nn
from nnet_gpu import optim, state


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


def test_grad_norm_is_the_last_steps_before_clipping(backend):
    a, b = nn.Parameter([0.0]), nn.Parameter([0.0])
    sgd = optim.SGD([a, b], lr=1, max_grad_norm=1)
    sgd.minimize((a + b).sum())
    sgd.minimize((3 * a + 4 * b).sum())
    assert sgd.grad_norm.item() == 5
    assert "grad_norm" not in sgd.get_state()


def test_backward_refuses_weights_that_have_changed_since_forward():
    sgd = optim.SGD([weight := nn.Parameter([2.0])], lr=1)
    first, second, needs_no_values = (weight * weight).sum(), (weight * weight).sum(), weight + 1
    sgd.minimize(first)
    needs_no_values.backward()
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        second.backward()


def test_an_optimizer_of_ones_own_is_only_its_rule(backend):
    class Lion(optim.Optimizer):
        moments = 1

        def rule(self, weight, grad, moments, step):
            old = moments[0]
            moments[0] = 0.5 * old + 0.5 * grad
            return weight - step.lr * optim.formula.where(0.9 * old + 0.1 * grad > 0, 1, -1)

    weight, _ = after_gradients(lambda p: Lion(p, lr=0.25, max_grad_value=4), 100, -4, -4)
    assert weight.item() == 1 - 0.25 - 0.25 + 0.25


@pytest.mark.parametrize("view", [lambda w: w.T, lambda w: w[None][0], lambda w: w.detach()])
def test_backward_refuses_a_view_of_changed_weights_but_not_a_copy(backend, view):
    x, weight = nn.Tensor([[1, 1]], requires_grad=True), nn.Parameter(np.ones((2, 2), np.float32))
    through_a_view, through_a_copy = (x @ view(weight)).sum(), (x @ weight[[0, 1]]).sum()
    weight.assign(weight * 5)
    through_a_copy.backward()
    assert nn.to_numpy(x.grad).tolist() == [[2, 2]]
    with pytest.raises(RuntimeError, match="changed since"):
        through_a_view.backward()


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
