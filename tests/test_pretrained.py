"""The model that comes with the package."""

import agents
from agents.base import model_file
from nnet_tools.cli import main


def test_the_command_in_the_manual_still_has_the_settings_that_made_it():
    today = agents.DoubleDQN("pong", seed=8, total_timesteps=200_000)
    assert today.config == agents.load("pretrained/pong", cpu_backend="numpy").config


def test_breakout_is_of_todays_default_and_plays_far_better_than_chance():
    with agents.load("pretrained/breakout", workers=1, cpu_backend="numpy") as agent:
        today = agents.DoubleDQN("breakout", seed=4, total_timesteps=200_000, workers=1)
        assert today.config == agent.config
        assert sum(agent.evaluate(episodes=2)) / 2 > 3 * 1.7  # Random play scores 1.7.
    assert sum(path.stat().st_size for path in model_file.PRETRAINED.iterdir()) < 3_000_000


def test_it_is_small_and_beats_the_opponent():
    assert model_file.locate("pretrained/pong").stat().st_size < 2_000_000
    with agents.load("pretrained/pong", workers=1) as agent:
        assert agent.evaluate(episodes=1)[0] > 0


def test_it_is_explained_with_no_fitting_and_nothing_is_written_beside_it(in_a_new_folder, capsys):
    before = {path: path.stat().st_mtime_ns for path in model_file.PRETRAINED.iterdir()}
    assert main(["explain", "pretrained/pong", "--out", "why.png"]) == 0
    assert "using the timeline" in capsys.readouterr().out
    assert main(["explain", "Pretrained/Pong", "--fit-steps", "100", "--out", "why.png"]) == 0
    assert "kept it in pong.timeline.safetensors" in capsys.readouterr().out
    assert main(["explain", "pretrained/pong", "--out", "why.png"]) == 0
    assert "using the timeline in pong.timeline.safetensors" in capsys.readouterr().out
    assert main(["export", "pretrained/pong.safetensors"]) == 0
    assert "wrote pong.onnx" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in model_file.PRETRAINED.iterdir()} == before


def test_a_users_own_path_of_that_name_comes_first(in_a_new_folder, tmp_path):
    (tmp_path / "pretrained" / "pong").mkdir(parents=True)
    agents.Random("CartPole-v1").save("pretrained/pong/model.safetensors")
    assert agents.load("pretrained/pong").task.name == "CartPole-v1"
