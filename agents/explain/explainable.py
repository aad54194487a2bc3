"""The hooks by which an agent keeps beliefs beside its Q-values."""

import abc
import warnings
from typing import Any, ClassVar

import numpy as np

from agents.agent import Agent, Stream
from agents.agent_configs import DQNConfig
from agents.errors import RunWarning
from agents.explain import deep
from agents.explain.explanation import Explainer, Explanation
from agents.explain.timeline import Timeline
from agents.replay_agent import ReplayAgent
from nnet_gpu import random, state


class Explainable(Agent):
    beliefs: Any = None
    """The belief map, with `beliefs=True`."""
    belief_attributes: ClassVar[dict[str, str]] = {"model_attributes": "beliefs"}
    """What is then saved besides, and as which kind."""

    @abc.abstractmethod
    def q_values(self, observation: Any) -> np.ndarray: ...

    def explain(
        self, observation: Any, action: int | str | None = None, versus: int | str | None = None
    ) -> Explanation:
        """What it expects after `action`, by default its best, and after `versus`, by default the
        best of the others. Each is a number or a name.
        """
        return self._explainer().explain(observation, action, versus)

    def _explainer(self) -> Explainer:
        if not self.beliefs:
            raise ValueError(
                "this agent kept no beliefs. Train it with --beliefs, or beliefs=True."
            )
        return self.beliefs

    def _listed(self, kind: str) -> list[str]:
        name = self.belief_attributes.get(kind)
        return super()._listed(kind) + ([name] if name and self.beliefs else [])

    def _set_model(self, values: state.State) -> None:
        if self.beliefs and "beliefs" not in values:
            warnings.warn(
                "the saved agent kept no beliefs, so ours know nothing of what it had learned. "
                "Explanations will show that as a gap.",
                RunWarning,
                stacklevel=1,
            )
            values = values | {"beliefs": self.beliefs.get_state()}
        super()._set_model(values)


class ExplainableNetwork(Explainable, ReplayAgent):
    config: DQNConfig
    belief_attributes: ClassVar[dict[str, str]] = Explainable.belief_attributes | {
        "state_attributes": "_belief_learner",
        "memory_attributes": "_belief_memory",
    }
    timeline: Timeline | None = None
    """If set, `explain` uses this. For Atari and other images it makes one, and keeps it fitted."""

    def build(self) -> None:
        super().build()
        if self.config.beliefs:
            seed = self._seed_for(Stream.BELIEFS)
            with random.drawing_from(generator := random.Generator(seed)):
                self.beliefs = deep.NetworkBeliefs(self)
                self._belief_learner = deep.Learner(self.beliefs, generator, seed)
            self._belief_memory = deep.Memory(self.beliefs)

    def _explainer(self) -> Explainer:
        if self.task.game or self.task.has_images:
            self.timeline = self.timeline or Timeline(self)
        if self.timeline is None:
            return super()._explainer()
        return self.timeline if self.timeline.is_current() else self.timeline.fit()

    def _begin(self, frames: np.ndarray) -> None:
        super()._begin(frames)
        if self.beliefs:
            self._belief_memory.frames = frames.copy()

    def _observe(self, records: np.ndarray) -> Any:
        if self.beliefs:
            self._belief_memory.add(records)
            self._belief_learner.improve(self._belief_memory)
            self.stopwatch.lap("beliefs")
        return super()._observe(records)

    def _set_model(self, values: state.State) -> None:
        super()._set_model(values)
        if self.beliefs:
            with self._computing():
                self._belief_learner.start_from_target()
