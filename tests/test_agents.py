import dataclasses
import functools
import gc
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import agents
import envs
import nnet_gpu as nn
from agents.algorithms.dqn_config import PRESETS
from agents.errors import DivergedError
from agents.rules.exploration import EpsilonSchedule
from nnet_gpu import layers
from tests.backends import running_on
from tests.toy_envs import Toy

QUICK = {"learning_starts": 16, "batch_size": 8, "train_frequency": 4, "target_sync": 20}


def cartpole(agent_class=agents.DoubleDQN, **changes):
    return agent_class("CartPole-v1", **QUICK | changes)


def weights(network):
    return np.concatenate([array.ravel() for array in network.get_state().values()])


class Log(agents.Callback):
    def __init__(self):
        self.episodes = []

    def on_episode(self, agent, episode):
        self.episodes.append(episode)


class OneState(gymnasium.Env):
    """Action 6 pays 1 and action 5 nothing. Every step ends the episode, one way or another."""

    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2)] * 2)
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, terminates=True):
        self.terminates = terminates

    def reset(self, seed=None, options=None):
        return (0, 1), {}

    def step(self, action):
        assert action in self.action_space
        return (0, 1), action - 5, self.terminates, not self.terminates, {}


@pytest.mark.parametrize(("terminates", "expected"), [(True, [0, 1]), (False, [1, 2])])
def test_it_learns_the_true_values_and_only_a_time_limit_bootstraps(terminates, expected):
    make = functools.partial(OneState, terminates)
    agent = agents.DQN(make, **QUICK, gamma=0.5, learning_rate=3e-3).learn(1500)
    np.testing.assert_allclose(agent.q_values((0, 1)), expected, atol=0.01)
    assert (agent.predict((0, 1)), agent.evaluate(3)) == (6, [1, 1, 1])


@pytest.mark.parametrize("agent_class", [agents.DQN, agents.DoubleDQN])
def test_it_learns_cartpole(agent_class, compiled):
    """Random play scores about 22."""
    agents_by_seed = (agent_class("CartPole-v1", seed=seed).learn(12_000) for seed in range(3))
    assert np.median([np.mean(agent.evaluate(10)) for agent in agents_by_seed]) > 150


def test_the_same_seed_gives_the_same_weights_with_any_number_of_workers():
    def run(seed, workers):
        rules = {"sticky_actions": 0.25, "max_episode_frames": 100, "epsilon_steps": 50}
        rules["num_envs"] = 4
        with agents.DoubleDQN("breakout", seed=seed, workers=workers, **QUICK, **rules) as agent:
            log = Log()
            return weights(agent.learn(160, [log]).online), log.episodes

    first = run(seed=1, workers=1)
    assert len(first[1]) == 4
    np.testing.assert_equal(run(seed=1, workers=3), first)
    assert not np.array_equal(run(seed=2, workers=1)[0], first[0])


def test_two_calls_with_an_evaluation_between_equal_one_longer_call():
    whole, halves = cartpole(num_envs=3), cartpole(num_envs=3, eval_epsilon=0.5)
    whole.learn(200)
    assert halves.learn(100).steps == 102
    before = (halves.epsilon, halves.steps, halves.updates)
    assert halves.evaluate(20) == halves.evaluate(20) != halves.evaluate(20, seed=1)
    assert (halves.epsilon, halves.steps, halves.updates) == before
    halves.learn(100)
    assert (halves.steps, len(halves.replay)) == (whole.steps, len(whole.replay))
    assert np.array_equal(weights(halves.online), weights(whole.online))


def test_building_an_agent_leaves_the_engines_random_numbers_alone():
    expected = weights(layers.Dense(2, 2))
    nn.seed(0)
    cartpole(seed=3)
    assert np.array_equal(weights(layers.Dense(2, 2)), expected)


@pytest.mark.parametrize(("num_envs", "gradient_steps"), [(1, 1), (8, 1), (2, 3)])
def test_there_is_a_round_of_updates_for_every_four_steps(num_envs, gradient_steps):
    agent = cartpole(num_envs=num_envs, gradient_steps=gradient_steps, n_step=1)
    assert agent.learn(16).updates == 0
    assert agent.learn(80).updates == 20 * gradient_steps


def test_a_prefill_as_large_as_the_buffer_ends():
    assert cartpole(learning_starts=40, buffer_size=40).learn(48).updates == 2


def test_the_prefill_is_random_whatever_epsilon_is():
    log = Log()
    agent = agents.DQN(OneState, learning_starts=200, epsilon_schedule="constant", epsilon_end=0)
    agent.learn(200, [log])
    assert 70 < sum(episode.score for episode in log.episodes) < 130


def test_a_prefill_holds_each_envs_action_even_across_two_calls():
    agent = cartpole(num_envs=2, learning_starts=400, buffer_size=400, prefill_hold=5, n_step=1)
    agent.learn(202).learn(198)
    actions = agent.replay.table[:400, -3].reshape(40, 5, 2)
    assert (actions == actions[:, :1]).all()
    assert set(map(tuple, actions[:, 0].tolist())) == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_the_laptops_prefill_meets_a_reward_on_freeway():
    with agents.DoubleDQN("freeway", workers=1, buffer_size=5_000, check=False) as agent:
        returns = agent.learn(2_500).replay.table[:, -2].view(np.float32)
    assert returns.max() > 0


def test_the_target_is_a_copy_that_is_synced_every_n_steps_exactly(backend):
    agent = cartpole(train_frequency=1, network="mlp", batch_size=2, learning_starts=18)
    assert np.array_equal(weights(agent.target), weights(agent.online))
    at_20 = weights(agent.learn(20).online)
    assert np.array_equal(weights(agent.learn(19).target), at_20)
    assert not np.array_equal(weights(agent.online), at_20)
    assert np.array_equal(weights(agent.learn(1).target), weights(agent.online))


class CountsItsTrainingPasses(nn.Module):
    def __init__(self, shape):
        self.passes = nn.Buffer(0)

    def forward(self, x):
        if self.training:
            self.passes.assign(self.passes + 1)
        return x + self.passes


def test_only_the_training_pass_updates_statistics_and_the_target_gets_them(backend):
    agent = cartpole(model=CountsItsTrainingPasses, epsilon_steps=1).learn(48)
    agent.evaluate(1)
    assert (agent.updates, agent.online.torso.passes.item()) == (8, 8)
    assert agent.target.torso.passes.item() == 6


def test_double_dqn_values_the_online_networks_choice():
    values = []
    for agent_class in (agents.DQN, agents.DoubleDQN):
        agent = cartpole(agent_class)
        agent.online.forward = lambda x: nn.Tensor([[1, 2]])
        agent.target.forward = lambda x: nn.Tensor([[9, 3]])
        values.append(agent.next_value(None).item())
    assert values == [9, 3]


def test_the_agent_acts_on_and_stores_what_envs_make_shows(backend):
    rules = {"noop_max": 0, "actions": ["NOOP", "RIGHT", "LEFT"], "max_episode_frames": 24}
    agent = agents.DQN("pong", preset="laptop", num_envs=1, n_step=1, **rules)
    env, seen = envs.make("pong", **rules), set()
    observation, _ = env.reset()
    with agent:
        for _ in range(9):
            seen.add(observation.astype(np.float32).tobytes())
            observation, _, _, truncated, _ = env.step(
                agent.learn(1).training_envs.records["action"][0]
            )
            observation = env.reset()[0] if truncated else observation
    with agent.computing():
        assert np.array_equal(agent.outputs(agent.stacks)[0], agent.q_values(observation))
    assert {o.tobytes() for o in nn.to_numpy(agent.replay.sample().observations)} <= seen
    assert agent.predict(observation) in env.action_space


def test_a_loaded_agent_plays_the_same_and_keeps_its_place_in_the_schedule(tmp_path):
    schedule = {"epsilon_end": 0.1, "epsilon_steps": 100, "num_envs": 2, "max_episode_frames": 400}
    with agents.DoubleDQN("pong", **QUICK, **schedule, frame_skip=3) as agent:
        agent.learn(50).save(tmp_path / "new" / "model.safetensors")
    with agents.load(tmp_path / "new") as loaded:
        observation, _ = envs.make("pong").reset(seed=0)
        assert (type(loaded), loaded.config) == (agents.DoubleDQN, agent.config)
        assert np.median(nn.to_numpy(loaded.background)) == 87  # Pong's grey.
        assert np.array_equal(loaded.q_values(observation), agent.q_values(observation))
        assert np.array_equal(weights(loaded.target), weights(agent.online))
        assert loaded.evaluate(2) == agent.evaluate(2)
        assert loaded.epsilon == pytest.approx(0.55)
        assert loaded.learn(10).epsilon == pytest.approx(0.46)
        assert not np.array_equal(weights(loaded.learn(20).online), weights(agent.online))


def test_a_model_from_a_gpu_loads_on_the_cpu(gpu, tmp_path):
    agent = cartpole(replay_on="gpu").learn(24)
    agent.save(tmp_path / "model")
    with running_on("cpu"):
        loaded = agents.load(tmp_path / "model").learn(4)
    assert loaded.device.name == "cpu"
    assert np.array_equal(weights(loaded.online), weights(agent.online))


def test_a_model_of_format_version_1_still_plays():
    agent = agents.load(Path(__file__).with_name("stored") / "cartpole-v1.safetensors")
    assert np.mean(agent.evaluate(5)) > 400


def test_an_agent_that_is_dropped_lets_go_of_its_workers_and_its_replay(backend):
    agent = agents.DQN("pong", preset="laptop", workers=1, **QUICK | {"batch_size": 1}).learn(32)
    worker, replay = agent.training_envs._workers[0].process, weakref.ref(agent.replay)
    gc.disable()
    try:
        del agent
        assert (worker.poll() is not None, replay()) == (True, None)
    finally:
        gc.enable()


def test_evaluation_ends_in_an_env_with_no_time_limit():
    assert agents.DQN("CliffWalking-v1").evaluate(1)[0] <= -10_000


def test_a_file_never_makes_us_run_code(tmp_path):
    path, by_module = tmp_path / "model", "gymnasium.envs:CartPole-v1"
    for own in ({"env": OneState}, {"env": by_module}, {"model": CountsItsTrainingPasses}):
        agents.DQN(**{"env": "CartPole-v1"} | own).save(path)
        with pytest.raises(ValueError, match=f"Pass {next(iter(own))}="):
            agents.load(path)
        assert agents.load(path, **own).steps == 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_diverges_says_so():
    with pytest.raises(DivergedError, match="learning_rate"):
        cartpole(optimizer="sgd", learning_rate=1e6, max_grad_norm=0, epsilon_steps=1).learn(500)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (EpsilonSchedule("linear", 1, 0.2, 100), [1, 0.6, 0.2, 0.2, 0.2]),
        (EpsilonSchedule("linear", 1, 0.2, 100, delay=50), [1, 1, 0.6, 0.2, 0.2]),
        (
            EpsilonSchedule("linear", 1, 0.2, 100, final=0.1, final_steps=200),
            [1, 0.6, 0.2, 0.15, 0.1],
        ),
        (EpsilonSchedule("exponential", 1, 0.04, 100), [1, 0.2, 0.04, 0.04, 0.04]),
        (EpsilonSchedule("linear", 1, 0.2, 0), [0.2] * 5),
        (EpsilonSchedule("constant", 1, 0.3, 100), [0.3] * 5),
    ],
)
def test_epsilon_schedules(schedule, expected):
    assert [schedule(step) for step in (0, 50, 100, 200, 10**6)] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["epsilon_start", "epsilon_end"])
def test_either_epsilon_names_a_constant(name):
    assert cartpole(epsilon_schedule="constant", **{name: 0.3}).epsilon == 0.3


@pytest.mark.parametrize(
    ("place", "preset", "network"),
    [("cpu", "general", "whole-small"), ("software-tf32", "general-gpu", "nature")],
)
def test_the_default_recipe_suits_the_device_and_is_the_same_for_every_game(place, preset, network):
    with running_on(place):
        pong, boxing = (agents.DQN(env, hidden=8).config for env in ("pong", "boxing"))
    assert (pong.preset, pong.network) == (preset, network)
    assert pong == boxing


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"n_step": 1}, [(1, 0.97), (1, 0.99)]),
        ({"gamma": 1}, [(10, 1), (5, 1)]),
        ({"n_step": 1, "n_step_start": 4}, [(4, 0.97), (1, 0.99)]),
        ({"n_step": 1, "anneal_steps": 50}, [(10, 0.97), (1, 0.99)]),
    ],
)
def test_an_n_or_a_gamma_that_is_given_holds_from_the_start(given, wanted):
    config = agents.DQN("pong", **given).config
    np.testing.assert_allclose([config.horizon_at(step) for step in (0, 10**6)], wanted)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"target_sync": 1_000}, {"tau": 1}),
        ({"target_sync": 4, "tau": 0.005}, {"tau": 0.005}),
        ({"buffer_size": 64, "learning_starts": 8}, {"n_step_start": 0}),
        ({"optimizer": "rmsprop"}, {"weight_decay": 0}),
        ({"shared_bias": True}, {"dueling": False}),
        ({"obs_type": "ram"}, {"image_shift": 0, "network": "mlp"}),
        ({"image_shift": 4}, {"shift_until": 0}),
        ({"tau": 1}, {"target_sync": 1_000}),
        ({"lr_schedule": "cosine", "lr_steps": 9}, {"lr_final": 0.1}),
        ({"transformers": [agents.transformers.NormalizeObservations()]}, {"image_shift": 0}),
        ({"normalize_observations": True}, {"image_shift": 0}),
    ],
)
def test_the_default_recipe_gives_way_to_what_is_asked_for(given, wanted):
    assert vars(agents.DQN("pong", **given).config).items() >= wanted.items()


@pytest.mark.parametrize(
    ("own", "wanted"),
    [
        ({"n_step": 1, "target_sync": 8_000}, {"n_step_start": 0, "tau": 1, "gamma_start": 0.97}),
        ({"n_step": 1, "n_step_start": 3}, {"n_step_start": 3, "tau": 0.04}),
    ],
)
def test_it_gives_way_to_a_subclasss_defaults_too(own, wanted):
    class Mine(agents.DQN):
        @classmethod
        def defaults(cls, task, given, on_gpu):
            return super().defaults(task, given, on_gpu) | own

    assert vars(Mine("pong").config).items() >= (own | wanted).items()


def test_it_shifts_only_a_games_screen():
    board = gymnasium.spaces.Box(0, 1, (32, 32, 3))
    config = agents.DQN(functools.partial(Toy, board)).config
    assert (config.preset, config.image_shift) == ("general", 0)

    class Shifting(agents.DQN):
        switches = {"image_shift": 2}  # noqa: RUF012

    assert Shifting(functools.partial(Toy, board)).config.image_shift == 2


def test_padding_is_refused_where_the_default_network_pads_itself():
    with pytest.raises(agents.UsageError, match="padding would do nothing"):
        agents.DQN("pong", padding="same")


@pytest.mark.parametrize(
    ("preset", "env", "steps"),
    [
        ("laptop", "pong", 300_000),
        ("laptop", "boxing", 1_000_000),
        ("fast", "pong", 1_000_000),
        ("fast", "boxing", 10_000_000),
    ],
)
def test_the_earlier_defaults_keep_their_lengths(preset, env, steps):
    assert agents.DQN(env, preset=preset, network="small").config.total_timesteps == steps


@pytest.mark.parametrize(
    ("agent", "env", "pace"),
    [
        (agents.DoubleDQN, "pong", (8, 5e-4, 0.99, 4)),
        (agents.Rainbow, "pong", (5, 2.5e-4, 0.99, 4)),
        (agents.DoubleDQN, "boxing", (3, 1.5e-4, 0.97, 8)),
        (agents.Rainbow, "boxing", (3, 1.5e-4, 0.97, 8)),
    ],
)
def test_the_laptops_quick_pace_is_for_pong_alone(agent, env, pace):
    config = agent(env, preset="laptop").config
    assert (config.n_step, config.learning_rate, config.gamma, config.train_frequency) == pace


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"classic", "minatar"}))
def test_every_preset_trains_and_a_setting_overrides_only_itself(preset):
    changes = {"buffer_size": 400, "learning_starts": 8, "batch_size": 2, "num_envs": 2}
    with agents.DQN("boxing", preset=preset, **changes, workers=1) as agent:
        start = weights(agent.online)
        assert not np.array_equal(weights(agent.learn(24).online), start)
    assert dataclasses.asdict(agent.config).items() >= (PRESETS[preset] | changes).items()


@pytest.mark.parametrize(
    ("network", "count"),
    [
        ("nature", 257 * 32 + 513 * 64 + 577 * 64 + 3137 * 512 + 513 * 6),
        ("small", 101 * 32 + 801 * 64 + 577 * 256 + 257 * 6),
        ("slim", 37 * 32 + 289 * 64 + 577 * 128 + 10369 * 512 + 513 * 6),
    ],
)
def test_the_networks_have_their_sizes(network, count):
    assert weights(agents.DQN("pong", preset="fast", network=network).online).size == count


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: agents.DQN("Pendulum-v1"), "Discrete action space"),
        (lambda: agents.DQN(gymnasium.make("CartPole-v1")), "lambda"),
        (lambda: cartpole(learning_rat=1), "Did you mean learning_rate"),
        (lambda: cartpole(network="nature"), "network='mlp'"),
        (lambda: cartpole(epsilon_start=0.1, epsilon_end=0.5), "would rise"),
        (lambda: cartpole(model=lambda shape: lambda x: x), "nn.Module"),
        (lambda: cartpole().predict(np.zeros((2, 5))), r"shape \(4,\)"),
        (lambda: cartpole().learn(-5), "at least"),
        (lambda: agents.DQN("pong").predict(np.zeros((84, 84, 4))), "unscaled"),
    ],
)
def test_a_mistake_is_explained(mistake, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake()


@pytest.mark.parametrize("rate", [0.007, 0.01])
def test_a_rate_that_is_set_by_hand_stops_its_schedule(rate):
    agent = cartpole(lr=0.01, lr_schedule="linear", lr_steps=100, lr_final=0).learn(51)
    assert agent.optimizer.lr == pytest.approx(0.005)
    agent.optimizer.lr = rate
    with pytest.warns(agents.RunWarning, match="set by hand.*lr_schedule='constant'") as said:
        agent.learn(10)
    assert (agent.optimizer.lr, len(said)) == (pytest.approx(rate), 1)


def test_a_rate_that_has_fallen_is_not_sent_to_the_device_again():
    agent = cartpole(lr=0.01, lr_schedule="linear", lr_steps=20).learn(30)
    rate = agent.optimizer.param_groups[0].rate
    sent_at = rate.changed_at
    agent.learn(10)
    assert (rate.item(), rate.changed_at) == (pytest.approx(0.001), sent_at)
