"""The layout of the packages, and the truth of the docs."""

import ast
import dataclasses
import re
from pathlib import Path

import pytest

from agents.cli import train
from agents.config import RunSettings
from agents.settings import flag

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "nnet_gpu": set(),
    "envs": set(),
    "replay": {"nnet_gpu"},
    "agents": {"nnet_gpu", "replay", "envs"},
}
NEVER = {"torch", "jax", "stable_baselines3", "pickle", "tests", "benchmarks"}
CONFIGS = (train.RunConfig, RunSettings, *train.CONFIG_TYPES)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported & (MAY_IMPORT.keys() | NEVER) == MAY_IMPORT[package] | {package}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    flags = {flag(f.name) for config in CONFIGS for f in dataclasses.fields(config)}
    assert flags - set(re.findall(r"--[a-z-]+", manual)) == set()
