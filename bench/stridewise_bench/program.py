"""A case's source, compiled for one library and bound to its operands."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from stridewise_bench.cases.case import OPERAND_NAMES
from stridewise_kernels.measure.timing import Repeat

# The source sits in the loop itself, so a tiny op pays for no call but its own.
_TEMPLATE = """
def once({operands}):
    {answer}

def repeat({operands}, calls):
    start()
    for _ in range(calls):
        {source}
    return finish()
"""


def assigns(source: str) -> bool:
    """Whether the source is an assignment. It then writes to `a`, which is its answer."""
    return not isinstance(ast.parse(source).body[0], ast.Expr)


class Program:
    def __init__(self, source: str, names: Mapping[str, Any], operands: Sequence[Any]) -> None:
        scope = dict(names)
        text = _TEMPLATE.format(
            operands=", ".join(OPERAND_NAMES[: len(operands)]),
            answer=f"{source}; return a" if assigns(source) else f"return {source}",
            source=source,
        )
        exec(compile(text, f"<{source}>", "exec"), scope)
        self.once: Callable[[], Any] = partial(scope.pop("once"), *operands)
        # Popped, since a function held by its own globals would wait for the cycle collector.
        self.repeat: Repeat = partial(scope.pop("repeat"), *operands)
