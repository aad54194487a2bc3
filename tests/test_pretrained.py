"""The models that come with the package."""

import pytest

import agents
from agents.base import model_file
from nnet_tools.cli import main


@pytest.mark.parametrize(
    ("game", "seed", "games", "least"),
    [("pong", 8, 1, 0), ("breakout", 4, 2, 3 * 1.7)],  # Random play scores 1.7 on Breakout.
)
def test_each_is_of_todays_default_and_plays_well(game, seed, games, least):
    with agents.load(f"pretrained/{game}", workers=1, cpu_backend="numpy") as agent:
        today = agents.DoubleDQN(game, seed=seed, total_timesteps=200_000, workers=1)
        assert today.config == agent.config
        assert sum(agent.evaluate(episodes=games)) / games > least


def test_they_are_small():
    assert model_file.locate("pretrained/pong").stat().st_size < 2_000_000
    assert sum(path.stat().st_size for path in model_file.PRETRAINED.iterdir()) < 3_000_000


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
