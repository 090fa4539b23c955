"""Reads a table of paths and labels as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100
_KINDS = ("auto", "name", "float")
# Spreadsheets and pandas write 3 as "3.0" or "3,00". With three zeros it could be thousands.
_WHOLE = re.compile(r"([-+]?\d{1,18})(?:[.,]0{1,2})?")
_SCIENTIFIC = re.compile(r"[-+]?\d(\.\d+)?[eE]\+?0?[0-5]")  # beyond that, a spreadsheet has dropped digits
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d., ]*(?:[eE][-+]?\d+)?%?")
_MISSING = re.compile(r"|-|\?|NA|N/A|n/a|NaN|nan|NULL|null|#[A-Z/0]+[!?]?")


class _Row(NamedTuple):
    line: int
    path: str
    label: str


class _FaultError(Exception):
    """Its message follows the file's name."""


def _fault(row: _Row, message: str) -> _FaultError:
    return _FaultError(f"line {row.line}: {message}")


def _cleaned(label: str) -> str:
    """Labels that look alike are alike, whatever their spaces and however their accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", label).translate(_INVISIBLE).split())


def _spelling(label: str) -> str:
    """What labels share that differ only by case, by the width of letters or by a closing mark."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".,;") or label


def _folded(cell: str) -> str:
    return re.sub(r"[\s_-]+", " ", cell.strip("\ufeff# \t\xa0")).casefold()


def _find_header(text: str, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the columns gives the delimiter. Those above it are a title."""
    lines = list(islice(io.StringIO(text), _MOST_TITLE_LINES))
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = [
                    *map(_folded, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
                ]
                if all(_folded(column) in cells for column in columns):
                    return number, delimiter, cells
    first = next((line.strip()[:80] for line in lines if line.strip()), "")
    raise _FaultError(
        f"no header names the columns {columns[0]!r} and {columns[1]!r} (the file starts {first!r}); "
        "add one, or pass path_column= and label_column=, or encoding= if the text looks wrong"
    )


def _read_rows(text: str, columns: Sequence[str]) -> list[_Row]:
    header_line, delimiter, header = _find_header(text, columns)
    for column in columns:
        if header.count(_folded(column)) > 1:
            raise _FaultError(f"line {header_line}: two columns are named {column!r}; rename one")
    places = [header.index(_folded(column)) for column in columns]
    reader = csv.reader(
        islice(io.StringIO(text), header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    rows, line = [], header_line + 1
    try:
        for cells in reader:
            path, label = (cells[i].strip() if i < len(cells) else "" for i in places)
            row = _Row(line, path, _cleaned(label))
            line = header_line + reader.line_num + 1
            is_header = [_folded(path), _folded(label)] == [header[i] for i in places]  # as after `cat a b`
            is_blank = not any(map(str.strip, cells))
            if is_header or is_blank or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if "\n" in path + label:
                raise _fault(row, "a path or label holds a line break; is a quote left open?")
            if any(map(str.strip, cells[len(header) :])):
                raise _fault(row, f"more cells than the header has; quote a value that holds {delimiter!r}")
            if not path:
                raise _fault(row, f"the label {label!r} has no path")
            rows.append(row)
    except csv.Error as error:
        raise _FaultError(f"line {line}: {error}; is a quote left open?") from None
    if rows and _TOTAL.fullmatch(rows[-1].path):
        rows.pop()
    if not rows:
        raise _FaultError("there are no rows under the header")
    return rows


def _as_float(row: _Row, decimal: str) -> float:
    mark = re.escape(decimal)
    if not re.fullmatch(rf"[-+]?(\d+{mark}?\d*|{mark}\d+)([eE][-+]?\d+)?", row.label):
        raise _fault(row, f"{row.label!r} is not a number with decimal={decimal!r} and no thousands mark")
    return float(row.label.replace(decimal, "."))


def _by_class(rows: list[_Row], classes: list[str]) -> list[int]:
    """A label that differs from just one class by its spelling alone is that class."""
    exact = {_cleaned(str(name)): label for label, name in enumerate(classes)}
    if len(exact) < len(classes):
        raise _FaultError("classes= lists a name twice")
    for row in rows:
        if row.label not in exact:
            matches = {label for name, label in exact.items() if _spelling(name) == _spelling(row.label)}
            if len(matches) != 1:
                raise _fault(row, f"the label {row.label!r} is not one of the classes")
            exact[row.label] = matches.pop()
    return [exact[row.label] for row in rows]


def _check_names(rows: list[_Row]) -> None:
    """Any of these would silently make a class of its own."""
    spellings: dict[str, _Row] = {}
    for row in rows:
        if _NUMERIC.fullmatch(row.label):
            name = next(other for other in rows if not _NUMERIC.fullmatch(other.label))
            raise _fault(
                row,
                f"the label {row.label!r} is a number, but line {name.line} has {name.label!r}; "
                "mend one, or pass labels='name' if all are names",
            )
        if (first := spellings.setdefault(_spelling(row.label), row)).label != row.label:
            raise _fault(
                row,
                f"the label {row.label!r} is {first.label!r} on line {first.line}; "
                "list the classes= to merge them, or pass labels='name' to keep both",
            )


def _values(
    rows: list[_Row], kind: str, classes: Sequence[str] | None, decimal: str
) -> tuple[list[Any], list[str]]:
    for row in rows:
        if not row.label or (kind == "auto" and classes is None and _MISSING.fullmatch(row.label)):
            fix = f"; if {row.label!r} is a class, pass labels='name'" if row.label else ""
            raise _fault(row, f"{row.path!r} has no label{fix}")
    if kind == "float":
        return [_as_float(row, decimal) for row in rows], []
    if classes is None and kind == "auto":
        if all(_NUMERIC.fullmatch(row.label) for row in rows):
            return [_as_whole(row) for row in rows], []
        _check_names(rows)
    names = sorted({row.label for row in rows}) if classes is None else list(classes)
    return _by_class(rows, names), names


def _as_whole(row: _Row) -> int:
    if _SCIENTIFIC.fullmatch(row.label) and float(row.label).is_integer():
        return int(float(row.label))
    if not (match := _WHOLE.fullmatch(row.label)):
        raise _fault(
            row, f"the label {row.label!r} is not a plain whole number; pass labels='float' or 'name'"
        )
    return int(match[1])


def read_labels(
    file: Path,
    columns: tuple[str, str],
    encoding: str,
    kind: str,
    classes: Sequence[str] | None,
    decimal: str,
) -> tuple[list[str], list[Any], list[str]]:
    """The paths, their labels as numbers, and the names of the classes, if the labels were names."""
    if kind not in _KINDS or decimal not in (".", ","):
        raise ValueError(f"CSVImageDataset: labels is one of {_KINDS}, and decimal is '.' or ','")
    if not all(isinstance(column, str) for column in columns):
        raise TypeError(f"CSVImageDataset: columns are chosen by their names in the header, not by {columns}")
    if kind == "float" and classes is not None:
        raise ValueError("CSVImageDataset: float labels have no classes")
    try:
        rows = _read_rows(file.read_text(encoding), columns)
        values, names = _values(rows, kind, classes, decimal)
    except UnicodeError as error:
        raise ValueError(
            f"CSVImageDataset: {file} is not {encoding} text ({error}); save it as CSV in UTF-8, "
            "or pass encoding=, such as 'cp1252' or 'utf-16'"
        ) from None
    except _FaultError as error:
        raise ValueError(f"CSVImageDataset: {file}, {error}") from None
    return [row.path.replace("\\", "/") for row in rows], values, names
