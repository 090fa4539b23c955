"""The kernel laboratory: write a kernel, check it, time it, tune it, and let the dispatcher use it."""

from stridewise.lab.checking import check
from stridewise.lab.comparing import compare
from stridewise.lab.contenders import on_numpy
from stridewise.lab.drawing import layout
from stridewise.lab.inspecting import inspect
from stridewise.lab.registration import variant
from stridewise.lab.selecting import use, variants
from stridewise.lab.tuning import forget_tuning, tune, tuned

__all__ = [
    "check",
    "compare",
    "forget_tuning",
    "inspect",
    "layout",
    "on_numpy",
    "tune",
    "tuned",
    "use",
    "variant",
    "variants",
]
