"""Kernel variants: which op and device each serves, when it applies, and which wins when several do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
# These have tables of their own, imported at first use. Their ops' names start with the family's.
_FAMILIES = ("attention", "conv", "fused", "pool", "resample")
_imported: set[tuple[str, str]] = set()
_listeners: list[Callable[[], None]] = []


def on_change(listener: Callable[[], None]) -> None:
    """Call `listener` whenever earlier choices may no longer be the best."""
    _listeners.append(listener)


def notify() -> None:
    for listener in _listeners:
        listener()


def _ranked(variants: Sequence[Variant]) -> tuple[Variant, ...]:
    """Of those with one name, the last stays."""
    return tuple(sorted({v.name: v for v in variants}.values(), key=lambda variant: -variant.priority))


def _replace(op: str, device: str, name: str, *added: Variant) -> None:
    others = [variant for variant in _variants.get((op, device), ()) if variant.name != name]
    _variants[op, device] = _ranked([*others, *added])
    notify()


def register(variant: Variant) -> None:
    """Add a variant, or replace the one of the same name."""
    _replace(variant.op, variant.device, variant.name, variant)


def unregister(variant: Variant) -> None:
    _replace(variant.op, variant.device, variant.name)


def _register_table(module: str, device: str) -> None:
    """The module's `VARIANTS` has rows of (name, applies, prepare) for each op, best first."""
    table = import_module(module).VARIANTS
    if device != "cpu":
        table = import_module("stridewise_kernels.cuda.variants").bound_to(device, table)
    for op, rows in table.items():
        built_in = [Variant(op, device, name, -rank, *row) for rank, (name, *row) in enumerate(rows)]
        _variants[op, device] = _ranked([*built_in, *_variants.get((op, device), ())])


def variants(op: str, device: str) -> tuple[Variant, ...]:
    """From the highest priority down. `device` is "cpu", "emulator" or "cuda:N"."""
    family = op.partition("_")[0]
    table = f"{family}.variants" if family in _FAMILIES else "variants"
    if (table, device) not in _imported:
        from stridewise_kernels.jit.loader import lock

        with lock:  # also held across a fork, which must not cut an import in half
            if (table, device) not in _imported:
                _register_table(f"stridewise_kernels.{'cpu' if device == 'cpu' else 'cuda'}.{table}", device)
                _imported.add((table, device))
    return _variants.get((op, device), ())


def choose(op: str, device: str, problem: Any) -> Kernel:
    for variant in variants(op, device):
        if reason := variant.applies(problem):
            return Kernel(f"{op}.{variant.name}", reason, variant.prepare(problem))
    raise NotImplementedError(f"{op}: no kernel on {device} takes {problem}")
