"""`sw.save_checkpoint` and `sw.load_checkpoint`: all of a run's state in one safetensors file.

Tensors are stored under their paths, such as "model.0.weight". The rest is JSON in one more tensor.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stridewise import random
from stridewise.interop import files
from stridewise.ops import counters, host
from stridewise.tensor import Tensor

_OUTLINE, _VERSION = "__checkpoint__", 1


def _outline(value: Any, path: str, tensors: dict[str, Any]) -> Any:
    """JSON for a value. Each container is tagged, so tuples and integer keys come back as they were."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        while path in tensors:  # {"a.b": x} and {"a": {"b": y}} have one path
            path += "'"
        tensors[path] = value
        return {"tensor" if isinstance(value, Tensor) else "array": path}
    if isinstance(value, Mapping):
        return {"dict": [[_outline(x, f"{path}.{key}", tensors) for x in (key, value[key])] for key in value]}
    if isinstance(value, list | tuple):
        items = [_outline(x, f"{path}.{i}", tensors) for i, x in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    raise TypeError(
        f"save_checkpoint: can't store {path}, a {type(value).__name__}; "
        "use tensors, numbers, strings, lists and dicts, or an object with state_dict()"
    )


def _rebuilt(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else tensors[content].numpy()
    if kind == "dict":
        return {_rebuilt(key, tensors): _rebuilt(value, tensors) for key, value in content}
    return {"list": list, "tuple": tuple}[kind](_rebuilt(x, tensors) for x in content)


def _random_state() -> dict[str, Any]:
    return {"generator": random._shared.state_dict(), "counters": counters.positions()}


def _restore_random_state(state: Mapping[str, Any]) -> None:
    random._shared.load_state_dict(state["generator"])
    counters.restore(*state["counters"])


def save_checkpoint(path: str | os.PathLike[str], /, **parts: Any) -> None:
    """Write models, optimisers, schedulers, scalers, loaders and plain values to a `.safetensors` file,
    together with the state of `sw.random` and of dropout. The file is replaced all at once."""
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"save_checkpoint: the name of {path} must end in .safetensors")
    tensors: dict[str, Any] = {_OUTLINE: None}
    states = {
        name: part.state_dict() if hasattr(part, "state_dict") else part for name, part in parts.items()
    }
    outline = {
        "version": _VERSION,
        "parts": {name: _outline(state, name, tensors) for name, state in states.items()},
        "random": _outline(_random_state(), "random", tensors),
    }
    tensors[_OUTLINE] = np.frombuffer(json.dumps(outline).encode(), np.uint8)
    files.save(path, tensors)


def load_checkpoint(
    path: str | os.PathLike[str], /, *, restore_random: bool = True, **objects: Any
) -> dict[str, Any]:
    """Load each object from the part that was saved under its name, and return the other parts.

    With `restore_random`, `sw.random` and dropout go on from where they were.
    """
    tensors = files.load(path)
    try:
        outline = json.loads(host.numpy(tensors[_OUTLINE]).tobytes())
        if outline["version"] != _VERSION:
            raise ValueError(f"its version is {outline['version']}, not {_VERSION}")
        parts = {name: _rebuilt(part, tensors) for name, part in outline["parts"].items()}
        random_state = _rebuilt(outline["random"], tensors)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"load_checkpoint: {path} is not a checkpoint that can be read ({error!r}); "
            "sw.load reads plain tensors"
        ) from error
    for name, target in objects.items():
        if name not in parts:
            raise KeyError(f"load_checkpoint: {path} has no part {name!r}, only {list(parts)}")
        if not hasattr(target, "load_state_dict"):
            raise TypeError(f"load_checkpoint: {name} has no load_state_dict(); take it from the result")
    for name, target in objects.items():
        target.load_state_dict(parts.pop(name))
    if restore_random:
        _restore_random_state(random_state)
    return parts
