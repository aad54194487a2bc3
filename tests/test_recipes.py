"""The published presets, held to their sources."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import agents
import nnet_gpu as nn
from nnet_gpu import state
from tests.runs import train

SMALL = {"buffer_size": 100, "learning_starts": 8, "batch_size": 2}


@pytest.mark.parametrize(
    ("agent", "preset", "expected"),
    [
        (agents.DQN, "nature", {"target_sync": 10_000, "epsilon_end": 0.1, "shared_bias": False}),
        (
            agents.DoubleDQN,
            "nature",
            {"target_sync": 30_000, "epsilon_end": 0.01, "eval_epsilon": 1e-3, "shared_bias": True},
        ),
        (agents.Rainbow, "rainbow", {"total_timesteps": 5e7, "priority_steps": 5e7}),
        (agents.DQN, "cleanrl", {"eval_epsilon": 0.01, "epsilon_steps": 1e6}),
    ],
)
def test_the_values_are_the_authors(agent, preset, expected):
    config = agent("CartPole-v1", preset=preset, network="mlp").config
    assert {name: getattr(config, name) for name in expected} == expected


def sizes(agent):
    return [parameter.size for parameter in agent.network.parameters()]


def test_the_networks_have_the_authors_layers():
    convolutions = [32 * 8 * 8 * 4, 32, 64 * 4 * 4 * 32, 64, 64 * 3 * 3 * 64, 64]
    tuned = agents.DoubleDQN("pong", preset="nature")
    assert sorted(sizes(tuned)) == sorted([*convolutions, 3136 * 512, 512, 512 * 6, 1])
    streams = [3136 * 512, 512] * 2 + [512 * 51, 51, 512 * 6 * 51, 6 * 51]
    rainbow = agents.Rainbow("pong", preset="rainbow")
    assert sorted(sizes(rainbow)) == sorted(convolutions + streams * 2)  # Each has its noise.


def weights_of(agent):
    return [torch.tensor(nn.to_numpy(each)).double() for each in agent.network.parameters()]


def test_dopamines_network_is_padded_as_tensorflow_pads():
    agent = agents.DQN("pong", preset="dopamine", hidden=8, precision="fp32")
    observation = np.random.default_rng(0).integers(0, 256, (84, 84, 4), np.uint8)
    x, weights = torch.tensor(observation / 255).permute(2, 0, 1), iter(weights_of(agent))
    for stride, zeros in (4, (2, 2)), (2, (1, 2)), (1, (1, 1)):
        filters, x = next(weights).permute(0, 3, 1, 2), functional.pad(x, zeros * 2)
        x = functional.conv2d(x, filters, next(weights), stride).relu()
    assert x.numel() == 7744
    x = functional.linear(x.permute(1, 2, 0).flatten(), next(weights), next(weights)).relu()
    np.testing.assert_allclose(agent.q_values(observation), functional.linear(x, *weights), 0, 1e-5)


def test_each_dueling_stream_has_its_own_hidden_layer():
    agent = agents.DQN("Acrobot-v1", dueling=True, split_streams=True, hidden=5, precision="fp32")
    x, weights = torch.linspace(-1, 1, 6).double(), weights_of(agent)
    value, advantage = (
        functional.linear(functional.linear(x, *weights[i : i + 2]).relu(), *weights[i + 2 : i + 4])
        for i in (0, 4)
    )
    expected = value + advantage - advantage.mean()
    np.testing.assert_allclose(agent.q_values(x.numpy()), expected, atol=1e-6)


@pytest.mark.parametrize(
    "head", [{"shared_bias": True}, {"dueling": True, "split_streams": True, "noisy": True}]
)
def test_every_weight_of_the_new_heads_learns(head, backend):
    agent = agents.DQN("CartPole-v1", hidden=8, **SMALL | head)
    before = weights_of(agent)
    assert not any(map(torch.equal, before, weights_of(agent.learn(16))))


@pytest.mark.parametrize("recipe", ["ddqn nature", "rainbow rainbow", "dqn dopamine"])
def test_a_model_from_before_these_settings_keeps_its_shape(recipe, in_a_new_folder):
    (name, preset), plain = recipe.split(), {"shared_bias": False, "split_streams": False}
    plain |= {"padding": "valid", "resize": "area", "stack_start": "repeat", "max_in_color": False}
    kind = {"ddqn": agents.DoubleDQN, "rainbow": agents.Rainbow, "dqn": agents.DQN}[name]
    values = kind("pong", preset=preset, hidden=4, **SMALL | plain).get_state()
    values["config"] = {key: value for key, value in values["config"].items() if key not in plain}
    state.save("old.safetensors", values, "agent")
    flags = f"--preset {preset} -n 1 --buffer-size 100 --learning-starts 8 --eval-episodes 0"
    assert train(flags, "--init-from", "old.safetensors", "--run-dir", "run") == 0
    for agent in map(agents.load, ["old.safetensors", "run"]):
        assert vars(agent.config).items() >= plain.items()
        np.testing.assert_equal(agent.get_state()["network"], values["network"])


@pytest.mark.parametrize("torso_only", [False, True])
def test_a_model_of_the_earlier_default_still_starts_a_new_agent(torso_only, in_a_new_folder):
    old = agents.DoubleDQN("breakout", preset="laptop", seed=7)
    old.save("old.safetensors")
    flags = "-n 1 --buffer-size 100 --learning-starts 8 --eval-episodes 0 --run-dir run"
    assert train(flags + " --torso-only" * torso_only, "--init-from", "old.safetensors") == 0
    with pytest.warns(agents.RunWarning, match="built again, with .*network='small'"):
        new = agents.DoubleDQN("breakout").init_from("old.safetensors", torso_only=torso_only)
    for agent in (new, agents.load("run")):
        assert (agent.config.preset, agent.config.dueling) == ("general", torso_only)
        np.testing.assert_equal(agent.online.torso.get_state(), old.online.torso.get_state())
    with pytest.raises(agents.UsageError, match="small"):
        agents.DoubleDQN("breakout", network="nature", layer_norm="none", dueling=False).init_from(
            "old.safetensors"
        )


@pytest.mark.parametrize("env", [{"obs_type": "ram"}, {"hidden": 8}])
def test_it_starts_another_agent_by_the_new_default_with_no_word(env, in_a_new_folder, capsys):
    old = agents.DoubleDQN("pong", preset="laptop", **env)
    values = old.get_state()
    del values["config"]["layer_norm"]  # Release 0.1 had no such setting.
    state.save("old.safetensors", values, "agent")
    flags = "--agent dqn --preset general -n 1 --buffer-size 100 --learning-starts 8"
    assert train(flags + " --eval-episodes 0 --run-dir run --init-from old.safetensors") == 0
    assert "built again" not in "".join(capsys.readouterr())
    new = agents.DQN("pong", preset=None, obs_type=env.get("obs_type"))
    with pytest.warns(agents.RunWarning, match="built again.*is lost"):
        new.init_from("old.safetensors")
    for agent in (new, agents.load("run")):
        np.testing.assert_equal(agent.online.get_state(), old.online.get_state())


@pytest.mark.parametrize(
    ("old", "torso_only", "why"),
    [
        ({"env": "breakout"}, False, "was trained on breakout"),
        ({"env": "pong", "input_scaling": "unit"}, False, "would change what the weights"),
        ({"env": "pong", "input_scaling": "unit"}, True, "would change what the weights"),
        ({"env": "pong", "normalize_observations": True}, True, "the same transformers"),
        ({"env": "pong", "noisy": True}, False, "Use noisy=True"),
    ],
)
def test_a_refused_model_leaves_the_agent_as_it_was(old, torso_only, why, in_a_new_folder):
    agents.DoubleDQN(**old, preset="laptop").save("old.safetensors")
    agent = agents.DoubleDQN("pong")
    network = agent.online
    with pytest.raises(agents.UsageError, match=why):
        agent.init_from("old.safetensors", torso_only=torso_only)
    assert (agent.online, agent.config.network) == (network, "whole-small")


def test_and_it_then_learns_as_if_nothing_had_been_tried(in_a_new_folder):
    agents.DoubleDQN("pong", preset="laptop", noisy=True).save("old.safetensors")
    quick = {"buffer_size": 100, "learning_starts": 88, "batch_size": 2, "workers": 1}
    with agents.DoubleDQN("pong", **quick) as agent, agents.DoubleDQN("pong", **quick) as twin:
        with pytest.raises(agents.UsageError):
            agent.init_from("old.safetensors")
        np.testing.assert_equal(*(x.learn(104).online.get_state() for x in (agent, twin)))
        assert agent.updates == 4
