"""The peers do the work that we do, and the table says what was measured."""

import itertools
import json
import math
import re
import sys
import zipfile

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

import agents
import nnet_gpu as nn
from benchmarks import atari, bundle, lockstep, offline, played, pong, sifting, table
from benchmarks.__main__ import run_within
from benchmarks.jobs import ROOT, Job
from benchmarks.networks import TORSOS, q_values
from benchmarks.pytorch_update import PyTorch, convert
from benchmarks.update_step import our_agent


def pytorch_q(torso, weights, images):
    images, *weights = (convert(x, "cpu", torch.channels_last) for x in (images, *weights))
    return q_values(PyTorch(), torso, weights, images)


def jax_q(torso, weights, images):
    peer = pytest.importorskip("benchmarks.jax_update", reason="JAX is in the bench extra")
    return q_values(peer.Jax(), torso, list(map(peer.convert, weights)), images)


@pytest.mark.parametrize("peer_q", [pytorch_q, jax_q])
@pytest.mark.parametrize("network", TORSOS)
def test_a_peers_network_is_ours(network, peer_q):
    ours = our_agent(network).online
    images = np.random.default_rng(0).random((2, 84, 84, 4), np.float32)
    theirs = peer_q(TORSOS[network], [nn.to_numpy(p) for p in ours.parameters()], images)
    np.testing.assert_allclose(theirs, nn.to_numpy(ours(images)), rtol=1e-3, atol=1e-4)


def test_above_one_means_that_we_are_faster_in_either_unit(tmp_path):
    rows = [
        {"work": "Update", "unit": "ms", "values": {"nnet-gpu": 2, "A": 6, "B": 1}},
        {"work": "Learn", "unit": "steps/s", "values": {"nnet-gpu": 1200, "A": 600}},
        *[{"skipped": "jax is not installed"}] * 2,
    ]
    page = tmp_path / "speed.md"
    page.write_text((ROOT / "docs" / "speed.md").read_text(encoding="utf-8"), encoding="utf-8")
    table.rewrite(page, "cpu", "Kept.")
    table.rewrite(page, "gpu", table.markdown(rows, r"On C:\1."))
    text = page.read_text(encoding="utf-8")
    assert "<!-- cpu -->\nKept.\n<!-- end -->" in text
    assert (
        "| Update | 2.0 ms | A | 6.0 ms | 3.00 |\n| | | B | 1.0 ms | 0.50 |\n"
        "| Learn | 1,200 steps/s | A | 600 steps/s | 2.00 |\n\n"
        "Left out: jax is not installed.\n<!-- end -->"
    ) in text


def test_a_job_that_hangs_is_stopped_and_the_next_one_runs(tmp_path, monkeypatch):
    row = json.dumps({"work": "Walk", "unit": "s", "values": {"nnet-gpu": 2}})
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    (tmp_path / "reports.py").write_text(f"print('noise'); print({row!r})")
    (tmp_path / "reads.py").write_text(f"print(open({str(tmp_path / 'table.md')!r}).read())")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    jobs = [Job("hangs", 0.5), Job("reports", 60), Job("reads", 60)]
    passed, text = run_within(jobs, 100, tmp_path, "Here.")
    assert not passed
    assert text.endswith("| Walk | 2.0 s | | | |\n\nLeft out: `hangs` was stopped after 0.5 s.")
    assert f"noise\n{row}\n\n$ python -m reads\n{text}" in (tmp_path / "log.txt").read_text()


def test_pong_is_timed_only_if_it_reaches_its_goal(capsys):
    settings = pong.SMALL | {"learning_starts": 1000}
    assert pong.race(0, 0, 60, **settings) < 60
    assert pong.race(0, 1, 60, total_timesteps=400, **settings) == math.inf
    reached, missed = map(json.loads, capsys.readouterr().out.splitlines())
    assert reached["work"].startswith("Pong to +0, seed 0, in ")
    assert missed["skipped"].startswith("Pong to +1, seed 0, which was at +0.0 after")


def test_a_bundle_has_what_its_wheels_need_on_that_machine_and_no_giants(tmp_path, monkeypatch):
    needs = {
        "top": ["torch", "mid<2", "old; python_version < '3.13'", "opt; extra == 'all'"],
        "mid": ["Last_One; python_version >= '3.13'", "top"],
        "last_one": [],
    }
    for name, version in itertools.product(needs, (1, 2)):
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            lines += [f"Requires-Dist: {each}" for each in needs[name]]
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    bundle.download([Requirement("top")], tmp_path / "wheels", "3.13", "x86_64")
    got = sorted(path.name.partition("-py3")[0] for path in tmp_path.glob("wheels/*"))
    assert got == ["last_one-2", "mid-1", "top-2"]
    assert {each.name for each in bundle.needs()} >= {"ale-py", "zstandard", *bundle.TOOLS}


def test_a_bundle_for_another_python_says_how_to_make_the_right_one(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "WHEELS_ARE_FOR", tmp_path / "for.txt")
    with pytest.raises(SystemExit, match="this is no bundle"):
        offline.install()
    (tmp_path / "for.txt").write_text("Python 3.2 on x86_64")
    with pytest.raises(SystemExit, match=f"for Python 3.2 .* --python 3.{sys.version_info.minor} "):
        offline.install()


def test_we_stay_with_stable_baselines3_where_a_wrong_setting_does_not():
    recipe = lockstep.Recipe(
        marks=(6,),
        learning_starts=120,
        buffer_size=120,
        batch_size=8,
        target_sync=8,
        max_episode_frames=250,
    )
    result = lockstep.compare(recipe)
    assert result["stream"]["lives lost"]
    assert result["stream"]["games cut"]
    gaps = result["gaps"]
    assert max(gaps[lockstep.OURS]["weights"] + gaps[lockstep.OURS]["losses"]) < 1e-3
    assert min(gaps[lockstep.GAMMA]["weights"] + gaps[lockstep.SYNC]["weights"]) > 1e-2


def atari_run(game, returns, evaluation, **config):
    steps = [*range(1, len(returns) + 1)]
    return played.Run(
        {"env": game, "total_timesteps": steps[-1]} | config, evaluation, steps, returns
    )


def test_the_table_of_games_has_each_seed_the_published_scores_and_their_iqm():
    """Random and human play score 0.1 and 12.1 on Boxing, and 0 and 29.6 on Freeway."""
    logs = [
        atari_run("boxing", [9, 9, 9, 9, 9, 9, -4, -2], 6.1),
        atari_run("boxing", [0, 0, 0, 3.1], 120.1),
        atari_run("freeway", [0, 0, 0, 14.8], 29.6),
        atari_run("freeway", [0, 0, 0, 29.6], 0),
    ]
    _, _, boxing, _, iqm = atari.games_table(logs).splitlines()
    assert boxing == "| Boxing | 6.1; 120 | −3.0; 3.1 | 5.25 | 10.8 | 34.2 | 9.0 |"
    assert re.findall(r"\*\*([\d.]+)\*\*", iqm)[:2] == ["0.75", "0.38"]


def test_a_long_run_is_set_beside_iqn_over_the_same_steps():
    run = atari_run("boxing", [9, 9, 9, 4, 9, 9, 30, 31], 57.8)
    assert atari.long_table([run]).splitlines()[-1] == "| Boxing | 4.0 | 30.5 | 34.2 | 57.8 |"


def test_a_table_takes_no_run_that_has_other_settings_than_todays():
    today = json.loads(json.dumps(vars(agents.DoubleDQN("boxing", seed=1).config)))
    atari.require_todays_defaults(atari_run("boxing", [0], 0, **today | {"threads": 64}))
    with pytest.raises(SystemExit, match=r"'gamma': 0\.97"):
        atari.require_todays_defaults(atari_run("boxing", [0], 0, **today | {"gamma": 0.97}))
    del today["shift_until"]
    with pytest.raises(SystemExit, match="'shift_until': 0"):
        atari.require_todays_defaults(atari_run("boxing", [0], 0, **today))


def test_a_sweeps_games_are_kept_and_trained_again_only_for_other_flags(tmp_path, monkeypatch):
    monkeypatch.setattr(played, "RESULTS", tmp_path)
    flags = "--agent random --env CartPole-v1 -n 200 --eval-episodes 1"
    (run,) = played.played("kept", flags, tmp_path / "sweep")
    assert list(itertools.accumulate(run.returns)) == run.steps  # A point for each step.
    assert played.played("kept", flags, tmp_path / "unused") == [run]
    assert not (tmp_path / "unused").exists()
    with pytest.raises(SystemExit):
        played.played("kept", "--agent nobody", tmp_path / "unused")


def test_the_default_is_the_candidate_that_won_but_for_its_length():
    words = f"{sifting.flags_of('F')} --env boxing".split()
    pairs = {n[2:].replace("-", "_"): x for n, x in itertools.pairwise(words) if n[:2] == "--"}
    del pairs["eval_episodes"], pairs["steps"]
    won, default = (vars(agents.DoubleDQN(**each).config) for each in (pairs, {"env": "boxing"}))
    assert {name for name in won if won[name] != default[name]} == {
        "preset",
        "buffer_size",
        "lr_steps",
        "shift_until",
    }
