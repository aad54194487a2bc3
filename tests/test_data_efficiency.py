"""Image shifts, resets and annealing, each against its formula."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gymnasium import spaces

import agents
import nnet_gpu as nn
from agents.algorithms.ddpg import DDPGConfig
from agents.networks.heads import Network, Torso
from agents.rules.augmentation import augment
from agents.rules.resets import encoder_of, shrink_and_perturb
from nnet_gpu import layers
from tests.backends import running_on
from tests.toy_envs import QUICK, Toy, pixels

IMAGES = functools.partial(Toy, pixels(8, 6, 2))
EVERYWHERE = ["cpu", "compiled", pytest.param("gpu-fp32", marks=pytest.mark.gpu)]


def augmented(images, bits, most, noise):
    xp = nn.device.current().xp
    return nn.device.to_host(augment(xp.asarray(images), xp.asarray(bits), most, noise))


@pytest.mark.parametrize("place", EVERYWHERE)
@pytest.mark.parametrize(("shape", "most"), [((33, 35, 4), 4), ((3, 5, 3), 2)])
def test_a_shift_is_a_crop_of_the_image_with_its_edge_repeated(place, shape, most):
    rng = np.random.default_rng(0)
    corners = [(0, 0), (2 * most, 2 * most), (0, 2 * most), (most, most), (most + 1, 1)]
    u, v = np.array([[0.5, 0.999, 0.999, 0.0, 0.25], [0.0, 0.0, 0.5, 0.3, 0.4]])
    u, v = np.floor(u * 2**24), np.floor(v * 2**24)
    bits = [
        (top << 32 | left, int(a) << 32 | int(b))
        for (top, left), a, b in zip(corners, u, v, strict=True)
    ]
    images = rng.normal(size=(len(bits), *shape)).astype(np.float32)
    with running_on(place):
        ours = augmented(images, np.array(bits, np.uint64), most, 0.05)

    z = np.sqrt(-2 * np.log(1 - u / 2**24)) * np.cos(2 * np.pi * v / 2**24)
    assert z[1] > 2
    assert z[2] < -2
    padded = F.pad(torch.tensor(images).double().permute(0, 3, 1, 2), [most] * 4, "replicate")
    for i, (top, left) in enumerate(corners):
        crop = padded[i, :, top : top + shape[0], left : left + shape[1]].permute(1, 2, 0)
        np.testing.assert_allclose(ours[i], crop * (1 + 0.05 * z[i].clip(-2, 2)), rtol=2e-6)


def test_every_shift_is_as_likely_and_the_factor_is_a_clipped_normal():
    dots = np.zeros((8100, 9, 9, 1), np.float32)
    dots[:, 4, 4] = 1
    bits = nn.random.Generator(0).bits(2 * len(dots)).reshape(-1, 2)
    moved = augmented(dots, bits, 4, 0.05)
    counts, z = (moved > 0).sum(axis=0), (moved.sum(axis=(1, 2, 3)) - 1) / 0.05
    assert counts.sum() == 8100
    assert 60 < counts.min() <= counts.max() < 140
    # Clipping at ±2 moves 4.55% of a normal, and leaves a deviation of 0.959.
    assert abs(z).max() == pytest.approx(2, abs=1e-4)
    assert [z.mean(), z.std()] == pytest.approx([0, 0.959], abs=0.03)
    assert np.mean(abs(z) > 1.9999) == pytest.approx(0.0455, abs=0.01)


def test_the_background_is_subtracted_before_the_shift():
    scene = np.random.default_rng(0).integers(0, 255, (8, 6, 2), np.uint8)
    env = functools.partial(Toy, pixels(8, 6, 2), show=scene.copy)
    batches = {}
    for scaling in "background", "unit":
        agent = agents.DQN(env, **QUICK, image_shift=2, input_scaling=scaling).learn(12)
        with agent.computing():
            batches[scaling] = np.concatenate([nn.to_numpy(x) for x in agent.sample_batch()[:2]])
    assert not batches["background"].any()
    now, later = np.split(batches["unit"], 2)
    assert (now != later).any()
    assert (now[0] != now[1:]).any()


def test_only_training_sees_augmented_images():
    plain, shifting = (
        agents.DQN(IMAGES, **QUICK, **more)
        for more in ({}, {"image_shift": 2, "intensity_noise": 0.3})
    )
    seen = IMAGES().reset(seed=0)[0]
    np.testing.assert_array_equal(plain.q_values(seen), shifting.q_values(seen))
    assert (plain.learn(12).q_values(seen) != shifting.learn(12).q_values(seen)).all()


@pytest.mark.parametrize("place", EVERYWHERE)
def test_shifts_end_at_their_step_even_in_a_graph(place):
    class Watching(agents.DQN):
        def update(self, batch):
            return super().update(batch) | {"seen": batch.observations.mean(axis=(0, 1, 3))[0]}

    stripe = np.zeros((8, 6, 2), np.uint8)
    stripe[:, 1] = 255
    env = functools.partial(Toy, pixels(8, 6, 2), show=stripe.copy)
    given = QUICK | {"batch_size": 32, "train_frequency": 1, "input_scaling": "unit"}
    with running_on(place):
        agent = Watching(env, **given, image_shift=1, shift_until=20).learn(10)
        seen = [float(agent.learn(1).last_metrics["seen"]) for _ in range(16)]
    # Only a shift brings the stripe to the first column.
    assert [each > 0 for each in seen] == [True] * 10 + [False] * 6


BBFS = {"n_step_start": 10, "n_step": 3, "gamma_start": 0.97, "gamma": 0.997}


def test_the_schedules_of_bbf():
    config = agents.DQNConfig(
        **BBFS, anneal_steps=5_000, learning_starts=2_000, reset_every=20_000, reset_until=100_000
    )
    for start in 2_000, 20_000, 80_000:
        for u in 0, 0.1, 0.5, 0.9, 1:
            expected = round(10 * 0.3**u), pytest.approx(1 - 0.03 * 0.1**u)
            assert config.horizon_at(start + round(5_000 * u)) == expected
    assert config.horizon_at(0) == (10, pytest.approx(0.97))
    assert {config.horizon_at(step) for step in (19_999, 100_000, 120_001)} == {(3, 0.997)}


@pytest.mark.parametrize(
    ("envs", "until", "steps"),
    [
        (1, 100, [20, 40, 60, 80]),
        (1, 99, [20, 40, 60]),
        (1, 0, [20, 40, 60, 80, 100, 120]),
        (3, 100, [21, 42, 60, 81]),
    ],
)
def test_a_reset_is_skipped_if_less_than_an_interval_is_left(envs, until, steps):
    config = agents.DQNConfig(num_envs=envs, reset_every=20, reset_until=until)
    assert [step for step in range(0, 130, envs) if config.is_reset_due(step)] == steps


def test_resets_are_fitted_to_the_presets_length_and_not_to_the_runs():
    agent = agents.DQN("CartPole-v1", **QUICK, reset_every=10_000, total_timesteps=25_000)
    assert agent.config.reset_until == 50_000
    with pytest.warns(agents.RunWarning, match="step 20,000 leaves only 5,000.*reset_until=25"):
        agent.learn(1)
    with pytest.warns(agents.RunWarning, match="no reset leaves 30,000 steps before step 50,000"):
        agents.DQN("CartPole-v1", **QUICK, reset_every=30_000, total_timesteps=90_000).learn(1)
    with pytest.warns(agents.RunWarning, match=r"no reset after step 40,000.*reset_until=90000"):
        agents.DQN("CartPole-v1", **QUICK, reset_every=10_000, total_timesteps=90_000).learn(1)


def test_a_network_that_a_reset_could_not_make_again_is_refused_at_once():
    class Grown(agents.DQN):
        def build(self):
            super().build()
            self.online.extra, self.target.extra = layers.Dense(2, 2), layers.Dense(2, 2)

    with pytest.raises(agents.UsageError, match="Make all of it in make_network"):
        Grown(Toy, **QUICK, reset_every=10_000)


def test_a_longer_window_for_sequences_leaves_any_agents_n_as_it_is():
    class Far(DDPGConfig):
        longest_window = 4

    kind = type("Far", (agents.DDPG,), {"config_type": Far})
    env = functools.partial(Toy, acts=spaces.Box(-1, 1, (1,)), length=1000)
    agent = kind(env, **QUICK, n_step=2, gamma=0.5).learn(8)
    assert set(nn.to_numpy(agent.replay.sample().returns)) == {1.5}


@pytest.mark.parametrize("place", ["cpu", "compiled"])
def test_a_graph_learns_from_returns_of_the_n_and_gamma_of_each_step(place):
    class Telling(agents.DQN):
        def update(self, batch):
            return super().update(batch) | {"returns": batch.returns, "ahead": batch.discounts}

    class Checking(agents.Callback):
        def on_step(self, agent):
            if metrics := agent.last_metrics:
                step = agent.steps - 1
                u = min((step - (30 if step >= 30 else 12)) / 10, 1)
                n, gamma = round(8 * 0.25**u), 1 - 0.5 * 0.2**u
                np.testing.assert_allclose(metrics["returns"], (1 - gamma**n) / (1 - gamma), 1e-5)
                np.testing.assert_allclose(metrics["ahead"], gamma**n, 1e-5)
                seen.add(n)

    seen, horizon = set(), {"n_step_start": 8, "n_step": 2, "gamma_start": 0.5, "gamma": 0.9}
    settings = QUICK | {"learning_starts": 12, "train_frequency": 1, "total_timesteps": 60}
    with running_on(place):
        env = functools.partial(Toy, length=1000)
        agent = Telling(env, **settings, **horizon, anneal_steps=10, reset_every=30)
        agent.learn(callbacks=[Checking()])
    assert seen == set(range(2, 9))
    graphs = agent.sample_and_update.graphs.values()
    assert [graph.proven for graph in graphs] == [True] * (place == "compiled")


def test_a_reset_mixes_the_encoder_and_draws_the_rest_afresh(backend):
    def make():
        torso = layers.Conv2D(1, 2, 1), layers.BatchNorm(2), layers.Conv2D(2, 2, 1)
        dense = layers.Flatten(), layers.Dense(2, 3), layers.LayerNorm(3)
        return Network(Torso(nn.Sequential(*torso, *dense), 3), layers.Dense(3, 2))

    network, fresh = make(), make()
    for each, value in (network, 10), (fresh, 2):
        for variable in each.variables().values():
            variable.assign(np.full(variable.shape, value))
    network.torso[0].requires_grad = False
    shrink_and_perturb(network, fresh, keep=0.75)
    values = [
        {float(x) for array in layer.get_state().values() for x in array.flat}
        for layer in (*network.torso, network.head)
    ]
    assert values == [{10}, {8, 10}, {8}, set(), {2}, {2}, {2}]  # BatchNorm's averages stay.


@pytest.mark.parametrize(
    "more",
    [{}, {"noisy": True, "layer_norm": "all"}, {"dueling": True, "split_streams": True}],
)
def test_the_encoder_of_a_built_in_network_is_its_convolutions(more):
    network = agents.DQN(IMAGES, network="minatar", hidden=[5], **more).online
    shapes = sorted(variable.shape for variable in encoder_of(network))
    assert shapes == [(16,)] * (3 if "layer_norm" in more else 1) + [(16, 3, 3, 2)]


def test_a_reset_reaches_the_target_and_the_optimizer_but_not_replay():
    settings = QUICK | {"train_frequency": 7, "target_sync": 1000, "total_timesteps": 40}
    agent = agents.DQN(IMAGES, **settings, network="minatar", reset_every=16, reset_until=32)
    agent.learn(16)
    before, stored = [each.get_state() for each in (agent.online, agent.target)], len(agent.replay)
    assert agent.optimizer.get_state()["moments"].any()
    agent.learn(1)  # It has no update.
    assert not agent.optimizer.get_state()["moments"].any()
    assert len(agent.replay) >= stored
    for old, network in zip(before, (agent.online, agent.target), strict=True):
        new = network.get_state()
        convolution, dense = (
            np.corrcoef(old[name].ravel(), new[name].ravel())[0, 1]
            for name in ("torso.layers.0.weight", "torso.layers.2.weight")
        )
        assert (convolution, dense) == pytest.approx((0.5**0.5, 0), abs=0.1)


@pytest.mark.parametrize(
    ("env", "given", "complaint"),
    [
        ("CartPole-v1", {"image_shift": 4}, r"only an image .* shape \(4,\).*image_shift=0"),
        (IMAGES, {"image_shift": 6}, "leaves nothing of an image of 8×6"),
        (IMAGES, {"reset_keep": 0.8}, "needs a reset_every"),
        (IMAGES, {"n_step_start": 10}, "needs an anneal_steps"),
        (IMAGES, {"anneal_steps": 10}, "needs n_step_start or gamma_start"),
        (IMAGES, {"anneal_steps": 10, "gamma_start": 0.9, "gamma": 1}, "below 1"),
        (IMAGES, {"anneal_steps": 10, "n_step_start": 101}, "one 101-step window"),
    ],
)
def test_what_cannot_work_is_refused(env, given, complaint):
    with pytest.raises(agents.UsageError, match=complaint):
        agents.DQN(env, **QUICK, **given)
