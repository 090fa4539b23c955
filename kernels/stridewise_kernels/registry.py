"""Kernel variants: which op and device each serves, when it applies, and which wins when several do."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

# Takes one argument for each operand, outputs first, and returns a status word: 0 if all went well.
Run = Callable[..., int]


class Variant(NamedTuple):
    """`applies` gives the reason why the variant suits a problem, or None; `prepare` makes it runnable."""

    op: str
    device: str
    name: str
    priority: int
    applies: Callable[[Any], str | None]
    prepare: Callable[[Any], Run]


class Kernel(NamedTuple):
    name: str
    reason: str
    run: Run


_variants: dict[tuple[str, str], tuple[Variant, ...]] = {}
_imported: set[str] = set()
_listeners: list[Callable[[], None]] = []


def on_change(listener: Callable[[], None]) -> None:
    """Call `listener` whenever earlier choices may no longer be the best."""
    _listeners.append(listener)


def notify() -> None:
    for listener in _listeners:
        listener()


def _replace(op: str, device: str, name: str, *added: Variant) -> None:
    others = [variant for variant in _variants.get((op, device), ()) if variant.name != name]
    _variants[op, device] = tuple(sorted([*others, *added], key=lambda variant: -variant.priority))
    if device in _imported:  # else nothing has been chosen yet
        notify()


def register(variant: Variant) -> None:
    """Add a variant, or replace the one of the same name."""
    _replace(variant.op, variant.device, variant.name, variant)


def unregister(variant: Variant) -> None:
    _replace(variant.op, variant.device, variant.name)


def variants(op: str, device: str) -> tuple[Variant, ...]:
    """From the highest priority down. `device` is "cpu", "emulator" or "cuda:N"."""
    if device not in _imported:
        from stridewise_kernels.jit.loader import lock

        with lock:  # also held across a fork, which must not cut an import in half
            if device == "cpu":
                import_module("stridewise_kernels.cpu.variants")
            elif device not in _imported:
                import_module("stridewise_kernels.cuda.variants").register_for(device)
            _imported.add(device)
    return _variants.get((op, device), ())


def choose(op: str, device: str, problem: Any) -> Kernel:
    for variant in variants(op, device):
        if reason := variant.applies(problem):
            return Kernel(f"{op}.{variant.name}", reason, variant.prepare(problem))
    raise NotImplementedError(f"{op}: no kernel on {device} takes {problem}")
