"""Listing an op's kernels, users' and built in, and forcing one of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from stridewise.device import resolve
from stridewise.display import Table
from stridewise.lab.forms import FORMS
from stridewise.lab.registration import (
    NotApplicable,
    Variant,
    built_in,
    devices_in_use,
    forced,
    name_of_op,
    serving,
)
from stridewise_kernels import registry

_FAMILIES = ("elementwise", "reduce", "scan", "softmax", "gather", "scatter", "select", "matmul")


class Listed(NamedTuple):
    name: str
    device: str
    origin: str


class Listing(Table, list[Listed]):
    def contents(self) -> tuple[Sequence[str], Sequence[Any], str]:
        return ("variant", "device", "origin"), self, "On each device the first that applies is used."


def variants(op: Any, device: str | None = None) -> Listing:
    """An op's kernels in the order that they are tried, on one device or on all that are in use."""
    name, listing = name_of_op(op, _FAMILIES), Listing()
    family = FORMS[name].family if name in FORMS else name
    for place in devices_in_use() if device is None else [resolve(device)]:
        for v in serving(place):
            if name in (v.op, FORMS[v.op].family):
                origin = "yours" if v.automatic else "yours, on request"
                listing.append(Listed(f"{v.op}.{v.__name__}", place, origin))
        listing += [Listed(f"{family}.{n}", place, "built in") for n in built_in(family, place)]
    return listing


def _insisting(original: registry.Variant) -> registry.Variant:
    def applies(problem: Any) -> str:
        if not original.applies(problem):
            raise NotApplicable(
                f"{original.op}.{original.name} does not take these shapes, strides or dtypes"
            )
        return "forced by sw.lab.use"

    return original._replace(priority=1000 + len(forced), applies=applies)


def full_name(name: str | Variant) -> str:
    name = f"{name.op}.{name.__name__}" if isinstance(name, Variant) else name
    known = sorted({listed.name for family in _FAMILIES for listed in variants(family)})
    matches = [full for full in known if name in (full, full.partition(".")[2])]
    of_that_op = [full for full in known if full.partition(".")[0] == name]
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name one variant of {', '.join(matches or of_that_op or known)}")
    return matches[0]


@contextmanager
def use(name: str | Variant) -> Iterator[None]:
    """Within the block, and for all threads, run an op with one variant on the devices that have it.

    `name` is as `variants` lists it, or just its second part. A call that the variant can't take raises.
    """
    op, _, short = full_name(name).partition(".")
    with ExitStack() as undo:
        undo.callback(registry.notify)
        forced.insert(0, (op, short))
        undo.callback(forced.remove, (op, short))
        for device in devices_in_use():
            if original := built_in(op, device).get(short):
                registry.register(_insisting(original))
                undo.callback(registry.register, original)
        registry.notify()
        yield
