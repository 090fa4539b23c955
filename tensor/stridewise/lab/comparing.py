"""`sw.lab.compare`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import stridewise
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.device import CPU, resolve
from stridewise.display import Table, duration
from stridewise.lab import contenders as calling
from stridewise.lab.answers import find_fault
from stridewise.lab.contenders import Entry, entry_for, median_seconds
from stridewise.lab.forms import FORMS
from stridewise.lab.registration import NotApplicable, Variant
from stridewise.lab.rooflines import limits_of
from stridewise.lab.selecting import full_name, use, variants
from stridewise_kernels.cuda.devices import EMULATOR
from stridewise_kernels.measure.timing import FULL, QUICK


class Measurement(NamedTuple):
    """`bandwidth` and `peak` are the device's limits in bytes and operations a second, or 0."""

    name: str
    device: str
    size: Any
    seconds: float
    nbytes: float
    flops: float
    bandwidth: float
    peak: float
    fault: str | None  # how its answer differs from the first contender's

    @property
    def gbps(self) -> float:
        return self.nbytes / self.seconds / 1e9

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9

    @property
    def least_seconds(self) -> float:
        """What the roofline allows, or 0."""
        return max(
            self.nbytes / self.bandwidth if self.bandwidth else 0, self.flops / self.peak if self.peak else 0
        )


def _figure(rate: float) -> str:
    return f"{rate:.{1 if rate >= 10 else 2 if rate >= 0.1 else 3}f}"


class Comparison(Table, list[Measurement]):
    numeric = ("size", "time", "GB/s", "GFLOP/s", "of roofline", "time / best")

    def contents(self) -> tuple[Sequence[str], Sequence[Any], str]:
        has_flops = any(m.flops for m in self)
        rows = [
            (
                m.size,
                m.name + " ✗" * bool(m.fault),
                m.device,
                duration(m.seconds),
                _figure(m.gflops if has_flops else m.gbps),
                f"{m.least_seconds / m.seconds:.0%}" if m.least_seconds else "",
                f"{m.seconds / min(other.seconds for other in self if other.size == m.size):.2f}",
            )
            for m in self
        ]
        faults = {
            m.name: f"✗ {m.name} disagrees with the first at size {m.size}: {m.fault}."
            for m in self[::-1]
            if m.fault
        }
        remarks = [
            *faults.values(),
            *["The emulator's times say nothing about a GPU."] * any(m.device == EMULATOR for m in self),
        ]
        if any(m.least_seconds > 1.1 * m.seconds for m in self):
            remarks.append("Over 100%: the machine was busy, or the work counted is more than is done.")
        rate_heading = "GFLOP/s" if has_flops else "GB/s"
        return (
            ("size", "contender", "device", "time", rate_heading, "of roofline", "time / best"),
            rows,
            " ".join(remarks),
        )

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Any:
        """A Matplotlib figure: "GB/s", "GFLOP/s" or "time" by size, or "roofline" by operations per byte."""
        from stridewise.lab import plots

        return plots.plot(self, kind or ("GFLOP/s" if any(m.flops for m in self) else "GB/s"), ax)


def _entry(contender: Any, operands: Sequence[Any], device: str) -> Entry | None:
    if isinstance(contender, str):
        op = full_name(contender).partition(".")[0]
        if op not in FORMS:
            raise ValueError(f"compare: {contender} serves many ops; give the pair (function, {contender!r})")
        contender = getattr(stridewise, op), contender
    if isinstance(contender, Variant):
        contender = contender.function, contender
    if isinstance(contender, tuple):
        function, name = contender[0], full_name(contender[1])
        if all(listed.name != name for listed in variants(name.partition(".")[0], device)):
            return None
        return entry_for(function, operands, device)._replace(setting=partial(use, name))
    return (
        None if device != CPU and calling.takes_arrays(contender) else entry_for(contender, operands, device)
    )


def _named(contenders: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    if isinstance(contenders, Mapping):
        return {str(name): contender for name, contender in contenders.items()}
    if isinstance(contenders, str) or callable(contenders):
        contenders = [contenders]
    names = [c if isinstance(c, str) else name_of(c) for c in contenders]
    if len(set(names)) < len(names):
        raise ValueError(f"compare: the contenders {names} need different names; give them in a dict")
    return dict(zip(names, contenders, strict=True))


def _default_inputs(contenders: Sequence[Any], size: Any) -> list[Any]:
    """float32 operands of this length or shape."""
    shape, count = np.atleast_1d(size), calling.count_operands(*contenders)
    if count is None or shape.dtype.kind not in "iuf" or (shape % 1).any():
        raise TypeError(
            f"compare: can't make operands of size {size!r} for these contenders; "
            "pass `inputs`, a function from a size to the operands"
        )
    return list(np.random.default_rng(0).random((count, *shape.astype(int)), np.float32) + np.float32(0.25))


def _check_arguments(contenders: Iterable[Any], sizes: Any, **functions: Any) -> None:
    for contender in contenders:
        if isinstance(contender, str):
            full_name(contender)
        elif not isinstance(contender, tuple):
            check_callable(contender, "compare")
    if not isinstance(sizes, Iterable):
        raise TypeError(f"compare: `sizes` is a list, such as [{sizes!r}]")
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"compare: `{name}` is a function of the size, not a {type(function).__name__}")


def _with_best_limits(measurements: Sequence[Measurement], dtypes: Sequence[Any]) -> Comparison:
    """Noise only lowers a limit. The peak has one true value, and less data is never slower to move."""
    best, pairs = Comparison(), list(zip(measurements, dtypes, strict=True))
    for m, dtype in pairs:
        bandwidth = max(x.bandwidth for x, _ in pairs if x.device == m.device and x.nbytes >= m.nbytes)
        peak = max(x.peak for x, other in pairs if x.device == m.device and other == dtype)
        best.append(m._replace(bandwidth=bandwidth, peak=peak))
    return best


def compare(
    contenders: Mapping[str, Any] | Sequence[Any],
    sizes: Iterable[Any],
    inputs: Callable[[Any], Any] | None = None,
    *,
    devices: str | Sequence[str] = CPU,
    flops: Callable[[Any], float] | None = None,
    nbytes: Callable[[Any], float] | None = None,
    quick: bool = False,
    rtol: float | None = None,
    give_up_after: float = 1.0,
) -> Comparison:
    """Time contenders on `inputs(size)` for each size and device, and check them against the first.

    A contender is a function, a variant or its name, or a function and a variant's name to force. The default
    inputs are float32 vectors, and the default `nbytes` those of the inputs and the result. A contender whose
    call takes over `give_up_after` seconds sits out the later sizes.
    """
    named, comparison, retired = _named(contenders), Comparison(), set()
    _check_arguments(named.values(), sizes, inputs=inputs, flops=flops, nbytes=nbytes)
    places = list(dict.fromkeys(map(resolve, [devices] if isinstance(devices, str) else devices)))
    dtypes: list[Any] = []
    for size in sizes:
        operands = calling.as_operands(inputs(size)) if inputs else _default_inputs([*named.values()], size)
        entries: dict[tuple[str, str], Entry] = {}
        faults, first = {}, None
        for key in [(name, device) for device in places for name in named if (name, device) not in retired]:
            if entry := _entry(named[key[0]], operands, key[1]):
                try:
                    answer = entry.answer()  # which also compiles
                except NotApplicable:
                    continue
                first = answer if first is None else first
                entries[key], faults[key] = entry, find_fault(answer, [first], rtol)
        if first is None:
            continue
        arrays = [x for x in (*operands, first) if isinstance(x, np.ndarray)]
        moved, work = nbytes(size) if nbytes else sum(x.nbytes for x in arrays), flops(size) if flops else 0
        times = median_seconds(entries, QUICK if quick else FULL)
        roofs = {d: limits_of(d, moved, work, arrays[0].dtype.name) for d in {device for _, device in times}}
        dtypes += [arrays[0].dtype] * len(times)
        for (name, device), seconds in times.items():
            key, (bandwidth, peak) = (name, device), roofs[device]
            comparison.append(
                Measurement(name, device, size, seconds, moved, work, bandwidth, peak, faults[key])
            )
            if seconds > give_up_after:
                retired.add(key)
    if not comparison:
        raise ValueError("compare: no contender ran on these sizes and devices")
    return _with_best_limits(comparison, dtypes)
