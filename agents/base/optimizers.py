"""Makes an optimizer as an agent's settings say."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from agents.config import NetworkConfig
from agents.errors import Setting, UsageError
from nnet_gpu import Module, Parameter, layers, optim

Factory = Callable[..., optim.Optimizer]
"""f(parameters, lr=, max_grad_norm=, max_grad_value=), such as any optimizer's class."""

_RMSPROP = functools.partial(optim.RMSProp, alpha=0.95, centered=True)
BY_NAME: dict[str, Factory] = {
    "adam": optim.Adam,
    "adamw": optim.Adam,  # They differ only by the decay, which is decoupled for all of these.
    "radam": optim.RAdam,
    "nadam": optim.Nadam,
    "adamax": optim.AdaMax,
    "novograd": optim.NovoGrad,
    "adagrad": optim.AdaGrad,
    "adadelta": optim.Adadelta,
    "rmsprop": functools.partial(_RMSPROP, eps_inside_root=True),
    "torch-rmsprop": _RMSPROP,
    "sgd": optim.SGD,
}


def make(
    config: NetworkConfig,
    network: Module,
    factor: float,
    parts: dict[Module, float],
    own: Factory | None,
) -> optim.Optimizer:
    limits = {"max_grad_norm": config.max_grad_norm, "max_grad_value": config.max_grad_value}
    options = {"lr": factor * config.learning_rate} | {n: x for n, x in limits.items() if x}
    groups = _groups(network, options["lr"], parts, config.weight_decay)
    if own:
        return _make_own(own, groups, options, config.weight_decay)
    if config.optimizer == "own":  # A loaded agent can play without it, and refuses to learn.
        return optim.SGD(groups, lr=options["lr"])
    options |= {} if config.optimizer == "sgd" else {"eps": config.optimizer_eps}
    return BY_NAME[config.optimizer](groups, **options)


def _groups(network: Module, rate: float, parts: dict[Module, float], decay: float) -> list[Any]:
    """Weight decay spares biases, norms' gains, and the noise by which an agent explores."""
    if not (parts or decay):
        return network.parameters()
    multiples = {id(each): times for part, times in parts.items() for each in part.parameters()}
    modules = network.modules().values()
    norms = (each for each in modules if isinstance(each, layers.LayerNorm))
    spared = {id(each) for norm in norms for each in norm.parameters()}
    spared |= {id(each.weight_sigma) for each in modules if isinstance(each, layers.NoisyDense)}
    groups: dict[tuple[float, float], list[Parameter]] = {}
    for each in network.parameters():
        decays = each.ndim > 1 and id(each) not in spared
        key = multiples.get(id(each), 1.0), decay if decays else 0.0
        groups.setdefault(key, []).append(each)
    return [
        {"params": members, "decoupled_decay": its_decay} | ({"lr": times * rate} if parts else {})
        for (times, its_decay), members in groups.items()
    ]


def _make_own(
    own: Factory, groups: list[Any], options: dict[str, Any], decay: float
) -> optim.Optimizer:
    for name, value in own.keywords.items() if isinstance(own, functools.partial) else ():
        if options.get(name, value) != value:  # A call's keywords replace those of a partial.
            raise UsageError(
                Setting("optimizer"),
                f" has {name}={value!r}, but is called with the agent's, which is {options[name]}. "
                f"Give {name}= to the agent instead.",
            )
    try:
        inspect.signature(own).bind(groups, **options)
    except TypeError as error:
        raise UsageError(
            Setting("optimizer"),
            f" is called with the parameters, {' and '.join(options)}, and yours cannot be: "
            f"{error}. Write lambda parameters, **options: optim.SGD(parameters, **options).",
        ) from None
    if not isinstance(made := own(groups, **options), optim.Optimizer):
        raise UsageError(
            Setting("optimizer"), f" must make one of nnet_gpu.optim's Optimizers, not {made!r}."
        )
    if decay and made.weight_decay:
        raise UsageError(
            Setting("weight_decay", decay),
            f" would come on top of the {made.weight_decay} of your {type(made).__name__}. Leave "
            "one of them out, or use ",
            Setting("optimizer", "adamw"),
            ".",
        )
    return made
