"""Plans of ops whose results one kernel fills."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stridewise import forms, runners
from stridewise.dispatch import Bound, Plan, Signature
from stridewise.layout import Layout
from stridewise_kernels.registry import Kernel


def launched(
    out: Layout,
    signatures: Sequence[Signature],
    kernel_for: Callable[[], Kernel],
    form: forms.Form | None = None,
) -> Plan:
    """The kernel takes the result's address and then the operands. An empty result needs none."""
    if not out.size:
        return Plan(out, lambda: Bound(runners.allocator(out)))

    def bind() -> Bound:
        kernel = kernel_for()
        return Bound(runners.allocating(out, kernel.run, signatures), [kernel])

    return Plan(out, bind, form or forms.Launch(kernel_for))


def launched_together(
    outs: tuple[Layout, ...],
    signatures: Sequence[Signature],
    kernel_for: Callable[[], Kernel],
    form: forms.Form | None = None,
) -> Plan:
    """The same for a tuple of results, whose addresses come first."""
    is_empty = not any(out.size for out in outs)

    def bind() -> Bound:
        allocators = list(map(runners.allocator, outs))
        if is_empty:
            return Bound(lambda *_: tuple([allocate() for allocate in allocators]))
        kernel = kernel_for()
        call_kernel = runners.caller(kernel.run, [*outs[1:], *signatures])

        def run(*operands: Any) -> tuple[Any, ...]:
            results = tuple([allocate() for allocate in allocators])
            call_kernel(results[0]._address, results[1:] + operands)
            return results

        return Bound(run, [kernel])

    return Plan(outs, bind, None if is_empty else form or forms.Launch(kernel_for))
