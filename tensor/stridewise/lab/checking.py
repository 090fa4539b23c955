"""`sw.lab.check`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import chain
from typing import Any

import numpy as np

from stridewise.custom.errors import CompileError
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.device import CPU, resolve
from stridewise.dtypes import dtype_of, element_of
from stridewise.lab import cases
from stridewise.lab.answers import expected_by, find_fault, typical_size
from stridewise.lab.cases import Case
from stridewise.lab.contenders import Array, answer_of, as_array, count_operands, freshen, takes_arrays
from stridewise.lab.forms import FORMS
from stridewise.lab.registration import NotApplicable, Variant

_MOST_SHRINKING_RUNS = 600


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the kernel passed. Otherwise `inputs`, laid out as `layouts`, are the least found to fail."""

    name: str
    passed: int
    skipped: int
    fault: str | None = None
    inputs: Sequence[Array] = ()
    layouts: Sequence[str] = ()
    refusal: str = ""  # why the last of the skipped cases was

    def __bool__(self) -> bool:
        return self.fault is None

    def __repr__(self) -> str:
        if self:
            skipped = f", and {self.skipped} were refused by the reference or by `when`: {self.refusal}"
            return f"✓ {self.name} passed {self.passed} cases{skipped if self.skipped else ''}"
        lines = [f"✗ {self.name} failed: {self.fault}", "The smallest failing input found:"]
        for x, layout in zip(self.inputs, self.layouts, strict=True):
            values = np.array2string(x, separator=", ", threshold=24, edgeitems=2, precision=8, prefix="    ")
            lines += [f"  {x.dtype}{list(x.shape)}, {layout}", f"    {values}"]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        colour = "#1a9850" if self else "#d73027"
        return f'<pre style="border-left:4px solid {colour};padding:4px 10px">{escape(repr(self))}</pre>'


class _Skip(Exception):
    pass


@dataclass
class _Trial:
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    device: str | None
    rtol: float | None
    atol: float | None
    scale: float = 0

    def expected(self, case: Case) -> list[Array]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return expected_by(self.reference, case.values)
        except (ValueError, ArithmeticError) as error:  # such as the maximum of nothing
            raise _Skip from error

    def fault(self, case: Case) -> str | None:
        expected, operands = self.expected(case), case.laid_out(self.device)
        try:
            with np.errstate(all="ignore"):
                answer = answer_of(lambda: self.kernel(*operands))
        except NotApplicable as error:
            raise _Skip from error
        except CompileError:
            raise
        except Exception as error:
            return f"it raised {type(error).__name__}: {error}"
        for i, (after, before) in enumerate(zip(operands, case.values, strict=True)):
            if as_array(after).tobytes() != before.tobytes():
                return f"it changed operand {i}"
        return find_fault(
            answer, expected, self.rtol, self.atol, max(self.scale, self._size_of_long_sums(case, expected))
        )

    def _size_of_long_sums(self, case: Case, expected: Sequence[Array]) -> float:
        """Rounding errors grow with the terms, even where those happen to cancel."""
        terms = max(x.size for x in case.arrays) / max(expected[0].size, 1)
        return float(self.scale * (terms / 16) ** 0.5)

    def shrunk(self, case: Case, fault: str, simplifies_values: bool) -> tuple[Case, str]:
        runs = 0
        while True:
            for candidate in chain(cases.simpler(case), cases.plainer(case) if simplifies_values else ()):
                if (runs := runs + 1) > _MOST_SHRINKING_RUNS:
                    return case, fault
                try:
                    if found := self.fault(candidate):
                        case, fault = candidate, found
                        break
                except _Skip:
                    continue
            else:
                return case, fault


def _usual_shapes(*functions: Any) -> str:
    if count := count_operands(*functions):
        return ", ".join(["m n"] * count)
    raise TypeError("check: can't tell how many operands the kernel takes; pass `shapes`, as in 'm n, m n'")


def _first_answer(reference: Callable[..., Any], sample: Case) -> Array:
    try:
        return expected_by(reference, sample.values)[0]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"check: the reference failed on NumPy arrays of shapes {[x.shape for x in sample.arrays]}: "
            f"{error}. Give `shapes` that suit it, or wrap a function of numbers in np.vectorize"
        ) from error


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    shapes: str | None = None,
    *,
    dtype: Any = "float32",
    device: str | None = None,
    values: tuple[float, float] | None = None,
    special: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> Verdict:
    """Compare a kernel with a NumPy reference on awkward shapes, layouts and values.

    `shapes` names each operand's axes, as in "m k, k n"; by default all are "m n". `dtype` is one, or one for
    each operand. `values` bounds the inputs, and like `special=False` leaves out NaN, infinity and the like.
    """
    check_callable(kernel, "check")
    check_callable(reference, "check")
    if not isinstance(shapes, str | None):
        raise TypeError("check: it makes its own inputs, and `shapes` names their axes, as in 'm k, k n'")
    if values is not None and np.shape(values) != (2,):
        raise TypeError(f"check: `values` is a pair (low, high), not {values!r}")
    if isinstance(kernel, Variant):
        shapes, device = shapes or FORMS[kernel.op].shapes, device or kernel.devices[0]
    if takes_arrays(kernel) and resolve(device) != CPU:
        raise ValueError(f"check: {name_of(kernel)} takes NumPy arrays, so it can't run on {device}")
    freshen(kernel)
    dtypes = [
        dtype_of(element_of(d, "check")) for d in (dtype if isinstance(dtype, tuple | list) else [dtype])
    ]
    generator = cases.Generator(shapes or _usual_shapes(kernel, reference), dtypes, values, seed)
    trial = _Trial(kernel, reference, None if takes_arrays(kernel) else resolve(device), rtol, atol)
    samples = [generator.case([4] * len(generator.names)) for _ in range(8)]
    answers = [_first_answer(reference, sample) for sample in samples]
    trial.scale = typical_size(answers)
    is_pointwise = (
        all(axes == generator.axes[0] for axes in generator.axes)
        and answers[0].shape == samples[0].arrays[0].shape
    )

    passed, skipped, refusal, has_computed = 0, 0, "", False
    for case in generator.all(special and values is None, is_pointwise):
        try:
            fault = trial.fault(case)
        except _Skip as skip:
            skipped, refusal = skipped + 1, str(skip.__cause__)
            continue
        if fault:
            case, fault = trial.shrunk(case, fault, values is None or values[0] <= 1 <= values[1])
            return Verdict(name_of(kernel), passed, skipped, fault, case.values, case.layouts)
        passed, has_computed = passed + 1, has_computed or all(x.size for x in case.arrays)
    if not has_computed:
        raise ValueError(
            f"check: {name_of(kernel)} took none of the cases; check its `when`, `dtype` and `shapes`"
        )
    return Verdict(name_of(kernel), passed, skipped, refusal=refusal)
