"""Columns of numbers from a CSV file, as a program wrote it or a spreadsheet saved it again."""

import contextlib
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

DELIMITERS = ",;\t|"
MOST_LINES_ABOVE = 50
COUNTS = ("step", "length", "l")
"""Columns of whole numbers, in which 1,250 and 1.250 can mean only one thing."""

GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
"""Either a number in the thousands, or a small one with three decimals."""


class Table(NamedTuple):
    above: str
    """The text above the header."""
    columns: dict[str, np.ndarray]


class Cell(NamedTuple):
    line: int
    column: str
    text: str


def read(path: Path, layouts: Sequence[Sequence[str]]) -> Table:
    """The columns of the first layout whose first two names stand in a header.

    Its other names may be missing. So may the end of the last row, while a run is writing it.
    """
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if not any(line.strip() for line in lines):
        return Table("", {name: np.empty(0) for name in layouts[0]})
    try:
        top, delimiter, places = _find_header(lines, layouts)
        rows = lines[top + 1 :]
        if re.fullmatch(r'"[^"]*"', lines[top]):  # A spreadsheet took each line for one cell.
            rows = [row.strip('"') for row in rows]
        if rows and rows[-1].count(delimiter) < lines[top].count(delimiter):
            rows.pop()
        columns = _read_plain(rows, places) if delimiter == "," else None
        columns = columns or _read_formatted(rows, top + 2, delimiter, places)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    return Table("\n".join(lines[:top]), columns)


def _find_header(
    lines: list[str], layouts: Sequence[Sequence[str]]
) -> tuple[int, str, dict[str, int]]:
    for number, line in enumerate(lines[:MOST_LINES_ABOVE]):
        for delimiter in DELIMITERS:
            names = [name.strip(" \t\xa0\"'").lower() for name in line.split(delimiter)]
            for layout in layouts:
                if set(layout[:2]) <= set(names):
                    if twice := [name for name in layout if names.count(name) > 1]:
                        raise ValueError(f"two columns are named {twice[0]}. Rename one.")
                    return number, delimiter, {n: names.index(n) for n in layout if n in names}
    wanted = ", or ".join(" and ".join(layout[:2]) for layout in layouts)
    raise ValueError(f"no header names the columns {wanted}. Save it as CSV in UTF-8, with one.")


def _read_plain(rows: list[str], places: dict[str, int]) -> dict[str, np.ndarray] | None:
    """Many times faster than reading cell by cell, and enough for what a program wrote."""
    if any(rows):
        with contextlib.suppress(ValueError):
            columns = list(places.values())
            values = np.loadtxt(
                rows, delimiter=",", quotechar='"', comments=None, usecols=columns, ndmin=2
            )
            counts = values[:, [name in COUNTS for name in places]]
            if np.isfinite(values).all() and (counts == counts.round()).all():
                return dict(zip(places, values.T, strict=True))
    return None


def _read_formatted(
    rows: list[str], first_line: int, delimiter: str, places: dict[str, int]
) -> dict[str, np.ndarray]:
    cells = []
    reader = csv.reader(rows, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    for row in reader:
        row += [""] * (max(places.values()) + 1 - len(row))
        texts = {name: _tidy(row[place]) for name, place in places.items()}
        if any(texts.values()) and not all(text.lower() == name for name, text in texts.items()):
            cells += [Cell(first_line + reader.line_num - 1, *pair) for pair in texts.items()]
    decimal_mark = _decimal_mark(cells, delimiter)
    by_name = {name: cells[i :: len(places)] for i, name in enumerate(places)}
    return {
        name: np.array([_number(cell, decimal_mark) for cell in column])
        for i, (name, column) in enumerate(by_name.items())
        if i < 2 or not column or any(cell.text for cell in column)  # Else it was cleared.
    }


def _tidy(text: str) -> str:
    """Without spaces and apostrophes between thousands, and with a plain minus."""
    text = re.sub(r"[\s'’]", "", text)
    return re.sub(r"^[−–]|^\((?=.*\)$)|(?<=\d)\)$", lambda m: "" if m[0] == ")" else "-", text)


def _decimal_mark(cells: list[Cell], delimiter: str) -> str:
    """The first cell that can be read in only one way decides for the file."""
    other = {".": ",", ",": "."}
    doubtful = None
    for cell in cells:
        marks = re.findall(r"[.,]", cell.text)
        if GROUPED.fullmatch(cell.text):
            if cell.column in COUNTS and not cell.text.endswith("000"):
                return other[marks[0]]
            doubtful = doubtful or cell
        elif marks:
            return other[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]
    if doubtful and (delimiter != "," or "," in doubtful.text):
        raise ValueError(
            f"line {doubtful.line}: the {doubtful.column} {doubtful.text} may hold thousands or "
            "decimals. Save it with commas between columns, and a point before decimals."
        )
    return "."


def _number(cell: Cell, decimal_mark: str) -> float:
    thousands = "," if decimal_mark == "." else "."
    text = re.sub(rf"(?<=\d)[{thousands}](?=\d{{3}}(?!\d))", "", cell.text)
    with contextlib.suppress(ValueError):
        number = float(text.replace(decimal_mark, "."))
        is_whole = number.is_integer() or cell.column not in COUNTS
        if thousands not in text and np.isfinite(number) and is_whole:
            return number
    wanted = "a whole number" if cell.column in COUNTS else "a number"
    raise ValueError(
        f"line {cell.line}: the {cell.column} must be {wanted}, not {cell.text!r}. "
        "Mend the row, or delete it."
    )
