"""From what was typed to each setting's values, and to all their combinations."""

import dataclasses
import itertools
import json
import math
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agents import settings
from agents.config import AgentConfig
from agents.errors import Setting, UsageError
from agents.keywords import Keywords
from agents.settings import flag
from agents.user_code import TORSO_KEYS
from envs.names import ATARI_100K
from nnet_tools.console import spellings
from nnet_tools.report import reference, statistics

Axes = dict[str, list[Any]]
"""Each setting's values, under its own name."""

MOST_RUNS = 10_000
GAME_SETS = {
    "atari5": lambda: list(statistics.ATARI_5),
    "atari57": reference.usual_games,
    "atari100k": lambda: list(ATARI_100K),
}


def read(given: Mapping[str, Any], config_types: Sequence[type], from_file: bool = False) -> Axes:
    """A flag gives a list of words. A file gives a value, or a list of them."""
    fields = {
        name: (field.name, settings.types_of(config_type)[field.name])
        for config_type in config_types
        for field in dataclasses.fields(config_type)
        for name in (field.name, *spellings(field))
        if name in given
    }
    for name in given.keys() - fields.keys():
        settings.read_each(config_types, {name: None})  # Which says that there is no such setting.
    settings.under_own_names(config_types, given)  # Which refuses two names of one setting.
    axes = {}
    for typed, value in given.items():
        name, kind = fields[typed]
        words = value if isinstance(value, list) else [value]
        if value is None:
            continue
        if kind is Keywords:
            axes[name] = words if from_file else _keywords(name, words)
        elif typing.get_origin(kind) is tuple:
            axes[name] = _lists(name, words, from_file)
        else:
            values = (each for word in words for each in _values_in(name, word, kind))
            axes[name] = list(itertools.islice(values, MOST_RUNS + 1))
            if len(axes[name]) > MOST_RUNS:
                raise UsageError(Setting(name), f" may have {MOST_RUNS:,} values at most.")
        if not axes[name] or None in axes[name]:
            raise UsageError(f"{flag(name)} lacks a value. Give it one, or leave it out.")
    return axes


def combinations(axes: Axes) -> list[dict[str, Any]]:
    """The seed changes slowest, so that a sweep which is cut short has some of everything."""
    _require_few("grid", math.prod(map(len, axes.values())))
    names = sorted(axes, key=lambda name: (name != "seed", name != "env", name != "agent"))
    rows = itertools.product(*(axes[name] for name in names))
    return [dict(zip(names, row, strict=True)) for row in rows]


def ablations(axes: Axes) -> list[dict[str, Any]]:
    """Every setting at its first value, and then one change at a time, for each env and seed."""
    first = {name: values[:1] for name, values in axes.items()}
    trials = [first] + [
        first | {name: [value]}
        for name, values in axes.items()
        if name not in ("env", "seed")
        for value in values[1:]
    ]
    _require_few("ablation", len(trials) * len(axes["env"]) * len(axes["seed"]))
    return [
        run
        for seed in axes["seed"]
        for trial in trials
        for run in combinations(trial | {"env": axes["env"], "seed": [seed]})
    ]


def varying(runs: Iterable[Mapping[str, Any]]) -> list[str]:
    """The settings with two values or more among the runs that have them."""
    seen: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.items():
            seen.setdefault(name, set()).add(repr(value))
    return [name for name, values in seen.items() if len(values) > 1]


def _require_few(what: str, runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(f"that {what} has {runs:,} runs, and a sweep may have {MOST_RUNS:,}.")


def _lists(name: str, words: list[Any], from_file: bool) -> list[Any]:
    """For a setting whose one value is itself a list, such as the widths of layers."""
    if any(isinstance(word, list) or re.search(r"\w,\s*\w|[\[(]", str(word)) for word in words):
        return [word if isinstance(word, list | str) else [word] for word in words]
    if from_file:
        return [words]
    if len(words) > 1:
        items = [word.strip(",") for word in words]
        several = " ".join(f'"[{item}]"' for item in items)
        raise UsageError(
            f"{flag(name)} {' '.join(words)} could be one list or several. Type {','.join(items)} "
            f"for one, or {several} for several."
        )
    return words


def _keywords(name: str, words: list[str]) -> list[str]:
    """`size=4 slippery=false` is one value, as it is to `train`, and `size=4 size=8` is two."""
    texts = (settings.read(AgentConfig, {name: word})[name] for word in words)
    keys = [tuple(json.loads(text or "{}")) for text in texts]
    if len(set(keys)) == 1 or all(word.lstrip().startswith("{") for word in words):
        return words
    if len(set().union(*keys)) == sum(map(len, keys)):
        return [" ".join(words)]
    raise UsageError(
        f"{flag(name)} {' '.join(words)} could be grouped in several ways. Give each run all its "
        "keywords in one word, as in size=4,slippery=false size=8,slippery=false."
    )


def _values_in(name: str, word: Any, kind: Any) -> Iterable[Any]:
    if not isinstance(word, str):
        return [word]
    if name in (*TORSO_KEYS, "init_from") or ".py" in word.lower():  # A path may hold commas.
        return [word] if word.strip() else []
    parts = [part.strip() for part in word.split(",") if part.strip()]
    if len(parts) > 1 and name != "seed":
        if kind is float and not all(re.search("[.eE]", part) for part in parts[1:]):
            return [word]  # Perhaps a decimal comma, which the setting refuses.
        if kind is int and re.fullmatch(r"\d{1,3}(,\d{3})+", word := word.strip(" ,")):
            if word.endswith(",000"):
                return [word]
            raise UsageError(
                f"{flag(name)} {word} could be one number or several. Type {''.join(parts)} for "
                f"one, or {' '.join(parts)} for several."
            )
    return (each for part in parts for each in _expanded(name, part))


def _expanded(name: str, word: str) -> Sequence[Any]:
    if name == "env" and (games := GAME_SETS.get(settings.spelled(word).replace("-", ""))):
        return games()
    if name == "seed" and (ends := re.fullmatch(r"(\d{1,99})(?:-|–|\.\.)(\d{1,99})", word)):
        first, last = map(int, ends.groups())
        if not 0 <= last - first < MOST_RUNS:
            raise UsageError(f"--seed {word} must rise, by less than {MOST_RUNS:,}.")
        return range(first, last + 1)
    return [word]
