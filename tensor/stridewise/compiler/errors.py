"""Why a function can't be traced."""

from __future__ import annotations

import sys
from types import FrameType

from stridewise.custom.errors import CompileError

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "stridewise", "stridewise_kernels"}


class ValueNeeded(CompileError):
    """Python asked for a value that exists only when the program runs."""


def is_library(module: object) -> bool:
    """By its name, which a class written in C may lack."""
    return not isinstance(module, str) or module.partition(".")[0] in _LIBRARIES


def at_users_line(error: CompileError) -> CompileError:
    frame: FrameType | None = sys._getframe()
    while frame and is_library(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return error.at(frame.f_code, frame.f_lineno) if frame else error
