"""Reads the fields of a config dataclass from what people type, in Python or as flags."""

import dataclasses
import difflib
import math
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    also: tuple[str, ...] = (),
) -> Any:
    """A dataclass field with its help, its range and its other names."""
    limits = {"least": least, "above": above, "most": most}
    return dataclasses.field(default=default, metadata={"help": help, "also": also} | limits)


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, with a space before it; or nothing."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def read(config_type: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings under their own names, each of its field's type and in its range.

    None means that a setting was not given.
    """
    fields = _fields_by_name(config_type)
    types = typing.get_type_hints(config_type)
    values = {}
    for name, value in given.items():
        if name not in fields:
            raise ValueError(f"there is no setting {name}.{suggest(name, fields)}")
        field = fields[name]
        if value is not None:
            try:
                values[field.name] = _within(convert(value, types[field.name]), field.metadata)
            except ValueError as error:
                raise ValueError(f"{flag(field.name)} must be {error}, not {value!r}.") from None
    return values


def defaults(config_type: type) -> dict[str, Any]:
    """A setting's default is also how releases before that setting behaved."""
    return {field.name: field.default for field in dataclasses.fields(config_type)}


def names(config_type: type) -> set[str]:
    """Of its settings, with their other names."""
    return set(_fields_by_name(config_type))


def read_each(config_types: Sequence[type], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """As `read`, for settings that belong to any of several dataclasses."""
    known = [_fields_by_name(config_type) for config_type in config_types]
    own_names = {name: field.name for fields in known for name, field in fields.items()}
    seen: dict[str, str] = {}
    for name in given:
        if name not in own_names:
            raise ValueError(f"there is no setting {name}.{suggest(name, own_names)}")
        if (first := seen.setdefault(own_names[name], name)) != name:
            raise ValueError(f"{first} and {name} are the same setting. Remove one.")
    return [
        read(config_type, {name: value for name, value in given.items() if name in fields})
        for config_type, fields in zip(config_types, known, strict=True)
    ]


def _fields_by_name(config_type: type) -> dict[str, dataclasses.Field]:
    return {
        name: field
        for field in dataclasses.fields(config_type)
        for name in (field.name, *field.metadata.get("also", ()))
    }


def convert(value: Any, kind: Any) -> Any:
    """Raises a ValueError whose text says what the value should have been."""
    if typing.get_origin(kind) is Literal:
        return choose(value, typing.get_args(kind))
    if typing.get_origin(kind) is tuple:
        parts = re.findall(r"[^\s,;()\[\]]+", value) if isinstance(value, str) else value
        parts = parts if isinstance(parts, Iterable) else [parts]  # As `--hidden 64` reads.
        return tuple(convert(part, typing.get_args(kind)[0]) for part in parts)
    if kind is bool:
        return TRUTHS[choose(value, TRUTHS)]
    if kind is int:
        return whole_number(value)
    if kind is float:
        return float(_number(value, "a number such as 0.99 or 1e-4"))
    if isinstance(value, list):
        raise ValueError("one value")
    return str(value)


def choose(value: Any, choices: Iterable[str]) -> str:
    if spelled(value) not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return spelled(value)


def spelled(value: Any) -> str:
    return re.sub(r"[\s_]+", "-", str(value).strip().lower())


def whole_number(value: Any) -> int:
    wanted = "a whole number such as 1000, 1_000, 500k, 10M or 1e4"
    if isinstance(value, str):
        text = value.strip()
        if re.fullmatch(r"\d{1,3}\.\d{3}", text):  # 100.000 is a hundred thousand to many.
            raise ValueError(wanted)
        value = re.sub(r"\D", "", text) if re.fullmatch(r"\d{1,3}([,\s]\d{3})+", text) else text
    number = _number(value, wanted)
    if number != number.to_integral_value():
        raise ValueError(wanted)
    return int(number)


def _number(value: Any, wanted: str) -> Decimal:
    text = str(value).strip().lower().replace("−", "-")
    multiple = SUFFIXES.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiple > 1 else text)
        if math.isfinite(number):
            return number * multiple
    except (InvalidOperation, ValueError):
        pass
    raise ValueError(wanted)


def _within(value: Any, limits: Mapping[str, Any]) -> Any:
    least, above, most = limits.get("least"), limits.get("above"), limits.get("most")
    if (
        (least is not None and value < least)
        or (above is not None and value <= above)
        or (most is not None and value > most)
    ):
        bounds = {"at least": least, "above": above, "at most": most}
        raise ValueError(" and ".join(f"{w} {b}" for w, b in bounds.items() if b is not None))
    return value
