"""Any optimizer for any agent, and the further optimizers of a subclass."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch

import agents
import nnet_gpu as nn
from agents.base.optimizers import BY_NAME
from nnet_gpu import layers, optim
from tests.toy_envs import QUICK, Toy, pixels

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
FALLING = {"lr_schedule": "linear", "lr_steps": 40, "lr_final": 0.5}
THEIRS = {
    "adam": torch.optim.Adam,
    "adamw": functools.partial(torch.optim.AdamW, weight_decay=0),
    "radam": torch.optim.RAdam,
    "nadam": torch.optim.NAdam,
    "adamax": torch.optim.Adamax,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "torch-rmsprop": functools.partial(torch.optim.RMSprop, alpha=0.95, centered=True),
    "sgd": lambda parameters, lr, eps: torch.optim.SGD(parameters, lr),
}


def weights(module):
    return np.concatenate([nn.to_numpy(each).ravel() for each in module.parameters()])


def test_every_optimizer_of_the_engine_has_a_name():
    engines = {getattr(optim, name) for name in optim.__all__ if name[0].isupper()}
    named = {type(agents.A2C(Toy, hidden=4, optimizer=name).optimizer) for name in BY_NAME}
    assert engines - named == {optim.Optimizer, optim.AdamW}  # adamw is Adam with the decay.


@pytest.mark.parametrize("name", THEIRS)
def test_weight_decay_is_decoupled_and_spares_biases_and_gains(name):
    given = {"optimizer": name, "lr": 0.1, "weight_decay": 0.5, "max_grad_norm": 0}
    agent = agents.DQN(Toy, **QUICK, **given, layer_norm="dense")
    ours, rng = agent.network.parameters(), np.random.default_rng(0)
    theirs = [torch.tensor(nn.to_numpy(each), dtype=torch.float64) for each in ours]
    reference = THEIRS[name](theirs, lr=0.1, eps=1e-6)
    for _ in range(7):
        for mine, its in zip(ours, theirs, strict=True):
            mine.grad = rng.standard_normal(mine.shape, np.float32)
            its.grad = torch.tensor(mine.grad, dtype=torch.float64)
            its *= 0.95 if its.ndim == 2 else 1
        agent.optimizer.step()
        reference.step()
    expected = np.concatenate([each.numpy().ravel() for each in theirs])
    np.testing.assert_allclose(weights(agent.network), expected, atol=1e-3)


def test_adamw_decays_unless_told_otherwise():
    assert agents.A2C(Toy, optimizer="AdamW").config.weight_decay == 0.01
    agents.A2C("CartPole-v1", optimizer="adamw", weight_decay=0).save("model")
    assert agents.load("model").config.weight_decay == 0
    with pytest.raises(agents.UsageError, match="wipe the weights out"):
        agents.A2C(Toy, lr=0.1, weight_decay=10)


def test_a_part_has_its_own_rate_which_follows_the_schedule():
    class Parted(agents.DQN):
        def build(self):
            super().build()
            self.optimizer = self.make_optimizer(self.network, parts={self.network.head: 3})

    agent = Parted(Toy, **QUICK, **FALLING, lr=0.01).learn(41)
    assert [group["lr"] for group in agent.optimizer.param_groups] == pytest.approx([0.005, 0.015])


def test_an_optimizer_of_your_own_must_be_passed_again_to_learn():
    momentum = functools.partial(optim.SGD, momentum=0.9)
    agent = agents.DQN("CartPole-v1", **QUICK, **FALLING, optimizer=momentum, lr=0.01).learn(41)
    assert (agent.optimizer.momentum, agent.optimizer.lr) == pytest.approx((0.9, 0.005))
    agent.save("model")
    loaded = agents.load("model")
    assert loaded.evaluate(1) == agent.evaluate(1)
    with pytest.raises(agents.UsageError, match="nothing stored makes us run code"):
        loaded.learn(1)
    assert agents.load("model", optimizer=momentum).learn(12).optimizer.momentum == 0.9
    assert type(agents.load("model", optimizer="radam").learn(12).optimizer) is optim.RAdam


def test_a_run_with_an_optimizer_of_your_own_resumes_exactly():
    given = QUICK | FALLING | {"optimizer": functools.partial(optim.SGD, momentum=0.9)}
    agents.train(agents.DQN("CartPole-v1", **given, total_timesteps=20), "run", eval_episodes=0)
    with pytest.raises(agents.UsageError, match="your own optimizer"):
        agents.resume("run", total_timesteps=40)
    resumed = agents.resume("run", total_timesteps=40, optimizer=given["optimizer"])
    whole = agents.DQN("CartPole-v1", **given).learn(40)
    np.testing.assert_array_equal(weights(resumed.network), weights(whole.network))


@pytest.mark.parametrize(
    ("own", "complaint"),
    [
        (lambda parameters, lr: optim.SGD(parameters, lr), "lr and max_grad_norm"),
        (lambda parameters, **options: None, "must make one of"),
        (functools.partial(optim.Adam, lr=0.3), "has lr=0.3, but is called with the agent's"),
        (functools.partial(optim.Adam, max_grad_norm=1), "Give max_grad_norm= to the agent"),
        (optim.AdamW, "would come on top of the 0.01 of your AdamW"),
    ],
)
def test_a_function_that_would_drop_a_setting_is_refused(own, complaint):
    with pytest.raises(agents.UsageError, match=complaint):
        agents.DQN(Toy, **QUICK, optimizer=own, weight_decay=0.1)


class WithHead(agents.DQN):
    """Its one `minimize` gives the head gradients, and it never steps the head's optimizer."""

    name, state_attributes, weight = "with-head", ("head",), 1.0

    def build(self):
        super().build()
        self.head = layers.Dense(self.network.features, 1)
        self.register()

    def register(self):
        self.head_optimizer = self.make_optimizer(self.head)

    def head_loss(self, batch):
        return nn.losses.mse(self.head(self.network.torso(batch.observations))[:, 0], batch.returns)

    def update(self, batch):
        loss = self.online(batch.observations).mean()
        self.optimizer.minimize(loss + self.head_loss(batch) if self.weight else loss)
        return {"loss": loss}


class Assigned(WithHead):
    def register(self):
        self.others = {"head": optim.Adam(self.head.parameters(), 5e-4, eps=1e-6)}


class Unnamed(WithHead):
    def register(self):
        self.make_optimizer(self.head)


class Looking(WithHead):
    def before_updates(self):
        self.log("head's rate", self.head_optimizer.lr)


class Stepping(WithHead):
    def update(self, batch):
        metrics = super().update(batch)
        self.head_optimizer.step()
        return metrics


@pytest.mark.parametrize("kind", [WithHead, Assigned, Unnamed, Looking])
def test_a_further_optimizer_is_stepped_scheduled_and_saved(kind):
    given = QUICK | {"max_grad_norm": 0} | ({} if kind is Assigned else FALLING)
    by_hand = Stepping("CartPole-v1", **given)
    before = weights(by_hand.head)
    agents.train(kind("CartPole-v1", **given, total_timesteps=24), "run", eval_episodes=0)
    resumed = agents.resume(Path("run"), agent=kind, total_timesteps=50)
    assert np.abs(weights(resumed.head) - before).max() > 1e-3
    np.testing.assert_allclose(weights(resumed.head), weights(by_hand.learn(50).head), atol=1e-7)


def test_an_optimizer_made_by_hand_keeps_its_own_rate():
    agent = Assigned(Toy, **QUICK, **FALLING, lr=0.01).learn(41)
    assert (agent.optimizer.lr, agent.others["head"].lr) == pytest.approx((0.005, 5e-4))


def test_a_further_optimizer_is_stepped_inside_the_graph(compiled):
    agent, by_hand = (kind(Toy, **QUICK).learn(40) for kind in (WithHead, Stepping))
    assert any(agent.sample_and_update.graphs.values())
    np.testing.assert_array_equal(weights(agent.head), weights(by_hand.head))


def test_an_optimizer_that_no_loss_reaches_is_named():
    agent = WithHead(Toy, **QUICK)
    agent.weight = 0
    with pytest.warns(agents.RunWarning, match="self.head_optimizer has not taken a step"):
        agent.learn(40)


class Accumulating(WithHead):
    def update_options(self, number):
        return {"is_due": number == 30}

    def update(self, batch, is_due):
        metrics = super().update(batch)
        if is_due:
            self.head_optimizer.step()
        return metrics


class AlsoInAList(Accumulating):
    def register(self):
        super().register()
        self.both = [self.optimizer, self.head_optimizer]


class BehindAProperty(WithHead):
    def register(self):
        self.hidden_optimizer = self.make_optimizer(self.head)

    @property
    def head_optimizer(self):
        return self.hidden_optimizer


def step_if_due(agent):
    if agent.steps == 30:
        agent.head_optimizer.step()


class ThroughAFunction(WithHead):
    def before_updates(self):
        step_if_due(self)


@pytest.mark.parametrize("kind", [Accumulating, AlsoInAList, BehindAProperty, ThroughAFunction])
def test_an_optimizer_that_its_author_steps_now_and_then_is_stepped_only_then(kind):
    agent = kind(Toy, **QUICK)
    before = weights(agent.head)
    while agent.updates < 5:
        agent.learn(1)
    np.testing.assert_array_equal(weights(agent.head), before)


def test_weight_decay_spares_a_layer_norm_over_whole_maps():
    given = {"network": "minatar", "layer_norm": "maps", "weight_decay": 0.1}
    groups = agents.DQN(functools.partial(Toy, pixels(6, 6, 1)), **QUICK, **given).optimizer
    (decayed,) = (group["params"] for group in groups.param_groups if group["decoupled_decay"])
    assert [each.shape for each in decayed] == [(16, 3, 3, 1), (8, 256), (2, 8)]


def test_weight_decay_spares_the_noise_that_explores():
    agent = agents.Rainbow("CartPole-v1", weight_decay=0.1)
    (decayed,) = (x["params"] for x in agent.optimizer.param_groups if x["decoupled_decay"])
    layer, decayed = agent.held_noise.layers[0], set(map(id, decayed))
    assert (id(layer.weight) in decayed, id(layer.weight_sigma) in decayed) == (True, False)
