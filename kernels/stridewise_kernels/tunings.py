"""Parameters that won a search on this machine, kept beside the kernel cache. A damaged file is ignored."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from stridewise_kernels.jit import cache, target

FORMAT = 1


def path_for(name: str, device: str) -> Path:
    """Machines that share a home folder have files of their own, if their CPUs or core counts differ."""
    owner = repr((name, device, target.host(), os.cpu_count()))
    return cache.directory() / f"{hashlib.sha256(owner.encode()).hexdigest()[:32]}.tuning"


def check_storable(parameters: Any) -> None:
    try:
        survives = json.loads(json.dumps(parameters)) == parameters
    except TypeError:
        survives = False
    if not survives:
        raise TypeError(
            "to be kept, parameters must be Python's own numbers, strings, bools or lists of those"
        )


def load(name: str, device: str) -> dict[str, Any]:
    try:
        entry = json.loads(path_for(name, device).read_bytes())
        return {**entry["parameters"]} if entry["format"] == FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return {}


def save(name: str, device: str, parameters: dict[str, Any]) -> None:
    path = path_for(name, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".partial", delete=False) as file:
        json.dump({"format": FORMAT, "name": name, "device": device, "parameters": parameters}, file)
    os.replace(file.name, path)


def remove(name: str, device: str) -> None:
    path_for(name, device).unlink(missing_ok=True)
