"""The optimizers. With w a weight, g its clipped gradient and t the count of steps:"""

from collections.abc import Iterable

from nnet_gpu.kernels import optimizers as kernels
from nnet_gpu.optim.optimizer import Optimizer
from nnet_gpu.variables import Parameter


class SGD(Optimizer):
    """v ← momentum · v + g;  w ← w − lr · v"""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
    ) -> None:
        rule = kernels.SgdRule(_decay("momentum", momentum))
        super().__init__(parameters, lr, rule, max_grad_norm, max_grad_value)


class RMSProp(Optimizer):
    """v ← α v + (1 − α) g²;  w ← w − lr · g / (√v + ε)

    `centered` takes the square of m ← α m + (1 − α) g away from v. `eps_inside_root` divides by
    √(v + ε), as DeepMind's DQN does; the default is PyTorch's.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        *,
        centered: bool = False,
        eps_inside_root: bool = False,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
    ) -> None:
        rule = kernels.RmsPropRule(_decay("alpha", alpha), _eps(eps), centered, eps_inside_root)
        super().__init__(parameters, lr, rule, max_grad_norm, max_grad_value)


class Adam(Optimizer):
    """m ← β₁ m + (1 − β₁) g;  v ← β₂ v + (1 − β₂) g²

    w ← w − lr · m̂ / (√v̂ + ε), with m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ)
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
    ) -> None:
        beta1, beta2 = (_decay("each of betas", beta) for beta in betas)
        rule = kernels.AdamRule(beta1, beta2, _eps(eps))
        super().__init__(parameters, lr, rule, max_grad_norm, max_grad_value)


def _decay(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
    return float(value)


def _eps(value: float) -> float:
    if not value > 0:
        raise ValueError(f"eps must be above 0, not {value}.")
    return float(value)
