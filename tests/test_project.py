"""The layout of the packages."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "nnet_gpu": set(),
    "envs": set(),
    "replay": {"nnet_gpu"},
    "agents": {"nnet_gpu", "replay", "envs"},
}
NEVER = {"torch", "jax", "stable_baselines3", "pickle", "tests", "benchmarks"}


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
