"""Lets an LLVM function return in the middle and go on from there at its next call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir


def _uses(function: Any) -> Iterator[tuple[Any, Any]]:
    """Each value with a block that needs it. A phi needs its inputs in the blocks that they come from."""
    for block in function.blocks:
        for instruction in block.instructions:
            yield from getattr(instruction, "incomings", ())
            yield from ((operand, block) for operand in instruction.operands)


def keep_values_in_slots(function: Any, slot: Callable[[Any, int, Any], Any]) -> int:
    """Pass through memory each value that leaves its block, so that any block without phis can be jumped to.

    `slot(builder, number, type)` gives a pointer. The result is the number of slots.
    """
    numbers: dict[Any, int] = {}
    needed: dict[Any, dict[Any, None]] = {block: {} for block in function.blocks}
    for value, block in _uses(function):
        if isinstance(value, ir.Instruction) and value.parent is not block:
            numbers.setdefault(value, len(numbers))
            needed[block][value] = None

    reloaded: dict[tuple[Any, Any], Any] = {}
    for block in function.blocks:
        phis = [instruction for instruction in block.instructions if isinstance(instruction, ir.PhiInstr)]
        *body, last = block.instructions[len(phis) :]
        block.instructions, builder = list(phis), ir.IRBuilder(block)
        builder.position_at_end(block)
        for value in needed[block]:
            reloaded[value, block] = builder.load(slot(builder, numbers[value], value.type))
        for instruction in (*body, last):
            for operand in instruction.operands:
                if isinstance(operand, ir.Instruction) and (operand, block) in reloaded:
                    instruction.replace_usage(operand, reloaded[operand, block])
        block.instructions += body
        builder.position_at_end(block)
        for value in (*phis, *body):
            if value in numbers:
                builder.store(value, slot(builder, numbers[value], value.type))
        block.instructions.append(last)

    for block in function.blocks:
        for phi in (x for x in block.instructions if isinstance(x, ir.PhiInstr)):
            phi.incomings = [(reloaded.get(pair, pair[0]), pair[1]) for pair in phi.incomings]
    return len(numbers)
