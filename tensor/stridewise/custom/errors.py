"""The error for a function that can't become a kernel."""

from __future__ import annotations

import linecache
from types import CodeType

ONE_ELEMENT = "the function sees one element of each operand"


class CompileError(TypeError):
    """Says what can't be compiled, and shows the line."""

    is_located = False

    def at(self, code: CodeType, line: int) -> CompileError:
        if not self.is_located:
            place = f'File "{code.co_filename}", line {line}, in {code.co_name}'
            source = linecache.getline(code.co_filename, line).strip()
            self.args, self.is_located = (f"{self}\n  {place}\n    {source}".rstrip(),), True
        return self


class NeedsConstant(CompileError):
    """Unrolling the loop around the line may cure it."""
