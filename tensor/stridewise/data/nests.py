"""Samples and batches as tuples, lists and dicts around their leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def like(model: Any, parts: list[Any]) -> Any:
    """A container of the model's kind, with its keys or field names."""
    if isinstance(model, Mapping):
        return dict(zip(model, parts, strict=True))
    if isinstance(model, list):
        return parts
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if not isinstance(nest, tuple | list | Mapping):
        return function(nest)
    return like(
        nest, [mapped(function, part) for part in (nest.values() if isinstance(nest, Mapping) else nest)]
    )


def leaves(nest: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its subscripts. A list that starts with a string or a number is one leaf."""
    if isinstance(nest, Mapping):
        for key, part in nest.items():
            yield from leaves(part, f"{place}[{key!r}]")
    elif isinstance(nest, tuple) or (
        isinstance(nest, list) and nest and not isinstance(nest[0], str | int | float)
    ):
        names = getattr(nest, "_fields", None)
        for i, part in enumerate(nest):
            yield from leaves(part, f"{place}.{names[i]}" if names else f"{place}[{i}]")
    else:
        yield place, nest
