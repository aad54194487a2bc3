"""Builds an agent's torsos, ours or the user's, and checks them."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from agents import networks
from agents.config import NetworkConfig
from agents.custom_model import CustomModel, explain
from agents.heads import Network, Torso
from agents.interface import Interface
from nnet_gpu import Module, init, layers, testing

EXAMPLES_IN_A_CHECK = 4

M = TypeVar("M", bound=Module)


@dataclass(frozen=True)
class NetworkBuilder:
    interface: Interface
    config: NetworkConfig
    custom_model: CustomModel | None

    def torso(self, dense: Callable[..., Module] | None = None) -> Torso:
        """In a torso of ours, `dense` makes the dense layers."""
        shape, start = self.interface.input_shape, networks.INITIALIZERS[self.config.weight_init]
        if self.custom_model is None:
            dense = dense or functools.partial(layers.Dense, init=start)
            module = networks.build(self.config.network, shape, start, self.config.hidden, dense)
            return Torso(module, networks.feature_count(module, shape))
        module = self.custom_model.build(shape)
        try:
            return Torso(module, networks.feature_count(module, shape))
        except Exception as error:
            raise explain(error) from error

    def head(self, inputs: int, outputs: int) -> Module:
        start = networks.INITIALIZERS[self.config.weight_init]
        # Kaiming's scale makes up for a ReLU, and a head has none.
        start = init.fan_in_uniform if start is init.kaiming_uniform else start
        return layers.Dense(inputs, outputs, init=start)

    def network(self, outputs: int) -> Network:
        torso = self.torso()
        return Network(torso, self.head(torso.features, outputs))

    def check(self, scale: float) -> None:
        space = copy.deepcopy(self.interface.task.observation_space)
        space.seed(0)
        examples = [self.interface.inputs(space.sample()) for _ in range(EXAMPLES_IN_A_CHECK)]
        inputs = np.concatenate(examples).astype(np.float32)
        # Within what real observations hold, which the bounds of a space often are not.
        inputs = inputs.clip(1, 255) if examples[0].dtype == np.uint8 else inputs.clip(-5, 5)
        if self.config.input_scaling == "background":
            inputs -= inputs.mean()
        network = self.network(self.interface.actions.count)
        testing.check_module(network, inputs * scale, rebuild=self._build_as_loading_would)

    def _build_as_loading_would(self) -> Network:
        if self.custom_model:
            self.custom_model.forget_import()
        return self.network(self.interface.actions.count)


def target_of(online: M, build: Callable[[], M]) -> M:
    """Built, not copied: a copy of a lambda would still call the online network's layers."""
    target = build().eval()
    if set(target.variables().values()) & set(online.variables().values()):
        raise ValueError(
            "the model's function returned the same layers twice, so the target network would "
            "be the online one. Make the layers inside the function."
        )
    target.set_state(online.get_state())
    return target
