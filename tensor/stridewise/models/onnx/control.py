"""If, Loop and Scan, as the program's own branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.models.errors import ModelFileError
from stridewise.models.onnx.values import on_device
from stridewise.models.onnx.weights import dtype_numbered
from stridewise.models.program import Block, If, Loop, Name, Node, Step
from stridewise.models.selecting import along

if TYPE_CHECKING:
    from stridewise.models.onnx.graphs import Translator


class Body(NamedTuple):
    block: Block
    declared_outputs: Sequence[Any]


def _check(op: str, is_sound: bool) -> None:
    if not is_sound:
        raise ModelFileError(
            f"the model is damaged: the inputs and outputs of a {op} and of its graph differ"
        )


def _if(
    _: Translator, inputs: list[Name], outputs: list[Name], then_branch: Body, else_branch: Body
) -> list[Node]:
    blocks = then_branch.block, else_branch.block
    _check("If", all(not block.inputs and len(block.outputs) == len(outputs) for block in blocks))
    return [If(inputs[0], *blocks, outputs)]


def _stacker(declared: Any, axis: int, is_reversed: bool, device: Device) -> Callable[..., Any]:
    """After no trip, only the body's declared type can tell the result's."""
    tensor_type = declared.type.tensor_type
    dtype = dtype_numbered(tensor_type.elem_type) if tensor_type.elem_type else None
    shape = [0, *(size.dim_value for size in tensor_type.shape.dim)]

    def stacked(items: list[Any]) -> Any:
        if not items:
            return sw.moveaxis(sw.zeros(shape, dtype, device=device), 0, axis)
        return sw.stack([on_device(x, device) for x in items[:: -1 if is_reversed else 1]], axis)

    return stacked


def _loop(translator: Translator, inputs: list[Any], outputs: list[Name], body: Body) -> list[Node]:
    (count, condition, *carried), block = inputs, body.block
    _check(
        "Loop", len(block.inputs) == len(inputs) and len(block.outputs) - 1 == len(outputs) >= len(carried)
    )
    _check("Loop", None not in carried)
    if count is None and condition is None:
        raise ModelFileError("the model has a Loop with neither a count nor a condition, which never ends")
    trip, lists = translator.fresh("trip"), [translator.fresh("items") for _ in outputs[len(carried) :]]
    starts = [Step("True", partial(np.array, True), [], block.inputs[1:2])]
    if block.inputs[0] in Block((), block.steps, block.outputs).captured:  # else all trips compile alike
        starts.append(Step("Trip", partial(np.array, dtype=np.int64), [trip], block.inputs[:1]))
    block = Block([trip, *block.inputs[2:]], [*starts, *block.steps], block.outputs)
    gathered = zip(body.declared_outputs[1 + len(carried) :], lists, outputs[len(carried) :], strict=True)
    return [
        Loop(count, condition, carried, block, [*outputs[: len(carried)], *lists]),
        *(
            Step("Stack", _stacker(declared, 0, False, translator.device), [x], [y])
            for declared, x, y in gathered
        ),
    ]


def _length(axes: Sequence[int], *inputs: Any) -> int:
    lengths = {x.shape[axis] for x, axis in zip(inputs, axes, strict=True)}
    if len(lengths) > 1:
        raise ValueError("the scanned axes differ in length")
    return int(lengths.pop())


def _slice(axis: int, is_reversed: bool, x: Any, trip: int) -> Any:
    return along(x, axis, ~trip if is_reversed else trip)


def _scan(
    translator: Translator,
    inputs: list[Any],
    outputs: list[Name],
    body: Body,
    num_scan_inputs: int,
    **layouts: Sequence[int],
) -> list[Node]:
    block, states = body.block, len(inputs) - num_scan_inputs
    _check(
        "Scan",
        len(block.inputs) == len(inputs) > states >= 0 and len(block.outputs) == len(outputs) >= states,
    )
    counts = {"input": num_scan_inputs, "output": len(outputs) - states}
    axes, directions = (
        {side: layouts.get(f"scan_{side}_{what}", [0] * n) for side, n in counts.items()}
        for what in ("axes", "directions")
    )
    _check(
        "Scan", None not in inputs and all(len(axes[s]) == len(directions[s]) == n for s, n in counts.items())
    )
    count, trip, *lists = map(translator.fresh, ["length", "trip", *["items"] * counts["output"]])
    scanned = zip(axes["input"], directions["input"], inputs[states:], block.inputs[states:], strict=True)
    slices = [
        Step("Slice", partial(_slice, axis, bool(back)), [x, trip], [y]) for axis, back, x, y in scanned
    ]
    block = Block([trip, *block.inputs[:states]], [*slices, *block.steps], [trip, *block.outputs])
    gathered = zip(
        body.declared_outputs[states:],
        axes["output"],
        directions["output"],
        lists,
        outputs[states:],
        strict=True,
    )
    return [
        Step("Length", partial(_length, axes["input"]), inputs[states:], [count]),
        Loop(count, None, inputs[:states], block, [*outputs[:states], *lists]),
        *(
            Step("Stack", _stacker(declared, axis, bool(back), translator.device), [x], [y])
            for declared, axis, back, x, y in gathered
        ),
    ]


OPS: dict[str, Callable[..., list[Node]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
