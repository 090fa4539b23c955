"""`sw.autograd.gradcheck`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.autograd.functional import as_tuple, grad
from stridewise.tape.modes import enable_grad, no_grad
from stridewise.tensor import Tensor


class GradcheckError(RuntimeError):
    """A gradient differs from finite differences."""


def _floats(returned: Any) -> list[Tensor]:
    return [y for y in as_tuple(returned) if type(y) is Tensor and y._layout.element.kind == "f"]


def _flat(tensors: Sequence[Tensor]) -> np.ndarray[Any, Any]:
    return np.concatenate([y.detach().cpu().numpy().astype(np.float64).ravel() for y in tensors])


def _by_differences(call: Callable[[], Any], x: Tensor, rows: int, eps: float) -> np.ndarray[Any, Any]:
    jacobian, values = np.empty((rows, x.size)), x.detach()
    for column, index in enumerate(np.ndindex(x.shape)):
        was, sides = values[index].item(), []
        try:
            for step in (eps, -eps):
                values[index] = was + step
                with no_grad():
                    sides.append(_flat(_floats(call())))
        finally:
            values[index] = was
        jacobian[:, column] = (sides[0] - sides[1]) / (2 * eps)
    return jacobian


def _by_backward(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[np.ndarray[Any, Any]]:
    jacobians = [np.zeros((sum(y.size for y in outputs), x.size)) for x in inputs]
    elements = [(y, index) for y in outputs for index in np.ndindex(y.shape)]
    for row, (y, index) in enumerate(elements):
        if y.requires_grad:
            weights = np.zeros(y.shape)
            weights[index] = 1
            found = grad(y, inputs, [weights], retain_graph=True, allow_unused=True)
            for jacobian, g in zip(jacobians, found, strict=True):
                jacobian[row] = 0 if g is None else _flat([g])
    return jacobians


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare the whole Jacobian from `backward` with central differences, for each input that requires a
    gradient. Those must be float64, and small: the function runs twice for each element."""
    arguments = as_tuple(inputs)
    tracked = {i: x for i, x in enumerate(arguments) if type(x) is Tensor and x.requires_grad}
    if not tracked:
        raise ValueError("gradcheck: no input requires a gradient; call .requires_grad_() on one")
    for i, x in tracked.items():
        if x.dtype != np.float64:
            raise TypeError(f"gradcheck: input {i} is {x.dtype}, too coarse for differences; use float64")
    with enable_grad():
        outputs = _floats(func(*arguments))
    if not outputs:
        raise ValueError("gradcheck: the function returned no float tensor")
    for (i, x), found in zip(tracked.items(), _by_backward(outputs, list(tracked.values())), strict=True):
        expected = _by_differences(lambda: func(*arguments), x, len(found), eps)
        wrong = np.argwhere(~np.isclose(found, expected, rtol, atol))
        if len(wrong) and raise_exception:
            row, column = wrong[0]
            raise GradcheckError(
                f"gradcheck: {len(wrong)} of {found.size} derivatives for input {i} are wrong. That of "
                f"output element {row} by input element {column} is {found[row, column]:.8g}, but finite "
                f"differences give {expected[row, column]:.8g}"
            )
        if len(wrong):
            return False
    return True
