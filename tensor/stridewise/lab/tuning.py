"""`sw.lab.tune`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise.custom.ops import check_callable
from stridewise.device import CPU, resolve
from stridewise.display import Table, duration
from stridewise.lab.answers import expected_by, find_fault
from stridewise.lab.checking import check
from stridewise.lab.contenders import Entry, as_operands, entry_for, median_seconds
from stridewise.lab.registration import Variant, provisionally
from stridewise.ops.matmul import matmul
from stridewise_kernels import registry, tunings
from stridewise_kernels.cpu.matmul import blocking
from stridewise_kernels.jit import target
from stridewise_kernels.measure.timing import FULL, QUICK

Parameters = dict[str, Any]

_FINALISTS = 3
_MATMUL_SPACE = {"tile_rows": (4, 6, 8), "tile_vectors": (2, 4), "depth": (256, 512, 1024)}


class Trial(NamedTuple):
    parameters: Parameters
    seconds: float | None
    fault: str | None = None


class Tuning(Table, list[Trial]):
    """The trials, from the winner down to the rejected."""

    numeric = ("time", "time / best")
    remark = ""

    @property
    def best(self) -> Parameters:
        return dict(self[0].parameters)

    def contents(self) -> tuple[Sequence[str], Sequence[Any], str]:
        rows = [
            (*parameters.values(), "", "", f"rejected: {fault}")
            if seconds is None
            else (
                *parameters.values(),
                duration(seconds),
                f"{seconds / (self[0].seconds or 1):.2f}",
                "" if i else "best",
            )
            for i, (parameters, seconds, fault) in enumerate(self)
        ]
        return (*self.best, "time", "time / best", ""), rows, self.remark


def _combinations(space: Any) -> list[Parameters]:
    if not isinstance(space, Mapping) or not all(isinstance(each, Iterable) for each in space.values()):
        raise TypeError("tune: the space lists each parameter's values, as in {'tile': [8, 16]}")
    if found := [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]:
        return found
    raise ValueError("tune: every parameter of the space needs at least one value")


def _with_progress(items: Sequence[Parameters], is_shown: bool) -> Iterable[Parameters]:
    if not is_shown:
        return items
    try:
        from tqdm import tqdm
    except ImportError as error:
        raise ImportError(
            "the progress bar needs tqdm: pip install '.[lab]' in a clone, or pass progress=False"
        ) from error
    return tqdm(items, desc="tuning", unit="trial", file=sys.stdout, ncols=80)


def _search(
    candidates: Iterable[Parameters], entry_of: Callable[[Parameters], Entry], judge: Callable[..., Any]
) -> Tuning:
    timed: list[tuple[Trial, Entry]] = []
    rejected: list[Trial] = []
    for parameters in candidates:
        try:
            entry = entry_of(parameters)
            fault = judge(entry.answer())
        except Exception as error:  # some corners of a space are bound not to compile
            fault = f"{type(error).__name__}: {error}".partition("\n")[0]
        if fault:
            rejected.append(Trial(parameters, None, fault))
        else:
            timed.append((Trial(parameters, median_seconds({0: entry}, QUICK)[0]), entry))
    if not timed:
        raise ValueError(
            f"tune: every candidate was rejected; for {rejected[0].parameters}, {rejected[0].fault}"
        )
    timed.sort(key=lambda pair: pair[0].seconds or 0)
    # The quickest of many brief trials is partly luck, so the leaders race again, for longer.
    final = median_seconds(dict(enumerate(entry for _, entry in timed[:_FINALISTS])), FULL)
    leaders = [timed[i][0]._replace(seconds=final[i]) for i in sorted(final, key=final.__getitem__)]
    return Tuning([*leaders, *[trial for trial, _ in timed[_FINALISTS:]], *rejected])


def tune(
    make: Callable[..., Any] | str,
    space: Mapping[str, Iterable[Any]] | None = None,
    inputs: Any = None,
    reference: Callable[..., Any] | None = None,
    *,
    device: str = CPU,
    shapes: str | None = None,
    rtol: float | None = None,
    keep: str | bool = False,
    progress: bool = True,
) -> Tuning:
    """Time the kernel `make(**parameters)` on `inputs` for every combination in `space`.

    A candidate is rejected if it raises or disagrees with `reference`; with `shapes`, also if it fails
    `check`. `keep` is a name under which `tuned` finds the winner on this machine. `tune("matmul")` searches
    the blocking of the built-in CPU kernel instead, which with `keep=True` uses the winner from then on.
    """
    device, is_built_in = resolve(device), make == "matmul"
    if is_built_in:
        if device != CPU:
            raise ValueError("tune: only the CPU's built-in matmul has parameters to search")
        space, reference = space or _MATMUL_SPACE, reference or np.matmul
        inputs = (
            tuple(np.random.default_rng(0).standard_normal((2, 1001, 1001), np.float32))
            if inputs is None
            else inputs
        )
    elif space is None or inputs is None or reference is None:
        raise TypeError(
            "tune: give a function that makes a kernel, a space, inputs and a reference; or 'matmul'"
        )
    elif keep is True or keep == "matmul":
        raise TypeError("tune: `keep` takes a name of your own, under which sw.lab.tuned finds the winner")
    factory: Any = (lambda **_: matmul) if is_built_in else make
    check_callable(factory, "tune")
    if callable(inputs):
        raise TypeError("tune: `inputs` are the operands themselves, not a function that makes them")
    candidates = _combinations(space)
    if keep:
        tunings.check_storable(candidates)
    operands = as_operands(inputs)
    expected, kernels = expected_by(reference, operands), []

    def entry_of(parameters: Parameters) -> Entry:
        copies = [x.copy("K") if isinstance(x, np.ndarray) else x for x in operands]
        kernels.append(factory(**parameters))
        entry = entry_for(kernels[-1], copies, device)
        return (
            entry._replace(setting=partial(blocking.trying, _blocking(parameters))) if is_built_in else entry
        )

    def judge(answer: Any) -> str | None:
        fault = find_fault(answer, expected, rtol)
        if fault or not shapes or is_built_in:
            return fault
        dtypes = [x.dtype for x in operands]
        verdict = check(kernels[-1], reference, shapes, dtype=dtypes, device=device, special=False, rtol=rtol)
        return verdict.fault and f"for shapes {[x.shape for x in verdict.inputs]}, {verdict.fault}"

    if is_built_in:  # the incumbent competes too, so that tuning is never a step back
        incumbent = {name: getattr(blocking.blocking(target.current()), name, None) for name in space}
        candidates += [incumbent] * (incumbent not in candidates)
    with provisionally():  # else the dispatcher would be left with the last candidate, right or wrong
        tuning = _search(_with_progress(candidates, progress), entry_of, judge)
    if any(isinstance(kernel, Variant) for kernel in kernels):
        factory(**tuning.best)
    if keep:
        winner = _blocking(tuning.best)._asdict() if is_built_in else tuning.best
        tunings.save("matmul" if is_built_in else str(keep), device, winner)
        _forget_blocking()
        tuning.remark = "The winner is kept for this machine."
    return tuning


def _blocking(parameters: Parameters) -> blocking.Blocking:
    return blocking.validated(blocking.blocking(target.current())._asdict() | parameters)


def _forget_blocking() -> None:
    blocking.kept.cache_clear()
    registry.notify()


def tuned(name: str, device: str = CPU) -> Parameters:
    """The parameters that `tune` kept under a name on this machine, or an empty dict."""
    return tunings.load(name, resolve(device))


def forget_tuning(name: str, device: str = CPU) -> None:
    """Drop what `tune` kept. For "matmul" this brings the default blocking back."""
    tunings.remove(name, resolve(device))
    _forget_blocking()
