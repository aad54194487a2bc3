"""Builds an agent's networks, from one of our torsos or from the user's, and checks them."""

import copy
from dataclasses import dataclass

import numpy as np

from agents import networks
from agents.config import DQNConfig
from agents.custom_model import CustomModel, explain
from agents.networks import QNetwork
from envs.task import Task
from nnet_gpu import testing
from nnet_gpu.testing.modules import check_one_dtype

EXAMPLES_IN_A_CHECK = 4


@dataclass(frozen=True)
class NetworkBuilder:
    task: Task
    config: DQNConfig
    actions: int
    custom_model: CustomModel | None

    def build(self) -> QNetwork:
        shape, start = self.task.input_shape, networks.INITIALIZERS[self.config.weight_init]
        if self.custom_model is None:
            widths = [self.config.hidden] if self.config.hidden else []
            torso = networks.TORSOS[self.config.network](shape, start, *widths)
            return QNetwork(torso, shape, self.actions, start)
        torso = self.custom_model.build(shape)
        try:
            network = QNetwork(torso, shape, self.actions, start)
        except Exception as error:
            raise explain(error) from error
        check_one_dtype(network)
        return network

    def build_target(self, online: QNetwork) -> QNetwork:
        """Built, not copied: a copy of a lambda would still call the online network's layers."""
        target = self.build().eval()
        if set(target.variables().values()) & set(online.variables().values()):
            raise ValueError(
                "the model's function returned the same layers twice, so the target network would "
                "be the online one. Make the layers inside the function."
            )
        target.set_state(online.get_state())
        return target

    def check(self, network: QNetwork, scale: float) -> None:
        space = copy.deepcopy(self.task.observation_space)
        space.seed(0)
        frames = [self.task.frames_of(space.sample()) for _ in range(EXAMPLES_IN_A_CHECK)]
        inputs = np.moveaxis(np.array(frames, np.float32), 1, -1).reshape(
            -1, *self.task.input_shape
        )
        # Within what real observations hold, which the bounds of a space often are not.
        inputs = inputs.clip(1, 255) if self.task.has_images else inputs.clip(-5, 5)
        if self.config.input_scaling == "background":
            inputs -= inputs.mean()
        testing.check_module(network, inputs * scale, rebuild=self._build_as_loading_would)

    def _build_as_loading_would(self) -> QNetwork:
        if self.custom_model:
            self.custom_model.forget_import()
        return self.build()
