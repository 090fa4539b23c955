"""The gradient that a user gave a `sw.elementwise` op."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from stridewise.autograd.rules.elementwise import fused
from stridewise.tape.table import Site, joint


@lru_cache(maxsize=256)
def _kernel(formula: Callable[..., Any], name: str, i: int) -> Callable[..., Any]:
    return fused(name, lambda *values: formula(*values)[i])


@lru_cache(maxsize=256)
def _only_kernel(formula: Callable[..., Any], name: str) -> Callable[..., Any]:
    return fused(name, lambda g, x: formula(g, x))


@joint("custom_elementwise", "*operands")
def _given(g: Any, call: Site, *operands: Any) -> list[Any]:
    edition, keywords = call.parameters
    if not edition.gradient or keywords:
        fix = (
            "pass its operands by position" if edition.gradient else f"give it one with @{call.name}.gradient"
        )
        raise NotImplementedError(f"backward: this call of {call.name} has no gradient; {fix}")
    (formula,) = edition.gradient
    if len(operands) == 1:
        return [_only_kernel(formula, call.name)(g, *operands)]
    return [
        _kernel(formula, call.name, i)(g, *operands) if need else None for i, need in enumerate(call.needs)
    ]
