"""A run as a JSON file."""

import json
import math
import typing
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from stridewise_bench.errors import BenchError
from stridewise_bench.results import Run

FORMAT_VERSION = 1


def to_json(run: Run) -> str:
    document = {"format_version": FORMAT_VERSION, **asdict(run)}
    # For other readers of the file. `load` works these out again.
    for row, result in zip(document["results"], run.results, strict=True):
        row.update(ratio=result.ratio, limit=result.limit)
    return json.dumps(document, indent=1) + "\n"


def load(path: Path) -> Run:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path} is not JSON: {error}") from error
    if not isinstance(document, dict) or "format_version" not in document:
        raise BenchError(f"{path} is not a saved run; make one with --json")
    if document["format_version"] != FORMAT_VERSION:
        found = document["format_version"]
        raise BenchError(f"{path} has format version {found!r}, and this tool reads {FORMAT_VERSION}")
    try:
        run: Run = _decode(Run, document, "run")
        if any(timing.median == 0 for result in run.results for timing in result.timings.values()):
            raise ValueError("a median time is zero")
    except (ValueError, OverflowError) as error:
        raise BenchError(f"{path} is damaged: {error}") from error
    return run


def _decode(kind: Any, value: Any, where: str) -> Any:
    """Build a `kind` from parsed JSON, holding every field to its annotation."""
    container = dict if is_dataclass(kind) else typing.get_origin(kind) or kind
    accepted: Any = (int, float) if kind is float else container
    if not isinstance(value, accepted):
        raise ValueError(f"{where} is missing or is not of type {container.__name__}")
    if is_dataclass(kind):
        fields = typing.get_type_hints(kind).items()
        decoded = {name: _decode(field, value.get(name), f"{where}.{name}") for name, field in fields}
        return typing.cast(Any, kind)(**decoded)
    if container in (list, dict):
        item_kind = typing.get_args(kind)[-1]
        if container is list:
            return [_decode(item_kind, item, f"{where}[{index}]") for index, item in enumerate(value)]
        return {key: _decode(item_kind, item, f"{where}.{key}") for key, item in value.items()}
    if kind in (int, float) and not (math.isfinite(value) and value >= 0):
        raise ValueError(f"{where} is {value}")
    return value
