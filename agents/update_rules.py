"""The mathematics of the updates, as functions of their arguments alone."""

from nnet_gpu import Module, Tensor, no_grad


def value_of(q: Tensor, actions: Tensor) -> Tensor:
    """q[i, actions[i]], from (batch, actions) and (batch,)."""
    return q.gather(1, actions.reshape(-1, 1)).reshape(-1)


def td_targets(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Each is (batch,). A discount is γ to the power of the window's length, or 0 at the end."""
    return returns + discounts * next_values


def move_towards(target: Module, online: Module, tau: float) -> None:
    """target ← (1 − τ) target + τ online, for buffers as well as parameters."""
    sources = online.variables()
    with no_grad():
        for name, old in target.variables().items():
            new = sources[name]
            old.assign(new if tau == 1 or old.dtype.kind != "f" else old + tau * (new - old))
