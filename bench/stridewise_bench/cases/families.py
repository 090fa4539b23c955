"""The families that run only when named, since their peers take long to load or compile.

Each is a module here with a list `CASES`, and optionally lists `WIDE` (for `--wide`) and `NOTES` (for the
report). It imports no peer: a set-up function finds its own in `library.module`.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from stridewise_bench.cases.case import Case, in_families
from stridewise_bench.results import NAMED_FAMILIES


def named_cases(families: Sequence[str], wide: bool = False) -> list[Case]:
    return in_families(_lists(families, "WIDE" if wide else "CASES"))


def notes_on(families: Sequence[str]) -> list[str]:
    return [note for notes in _lists(families, "NOTES").values() for note in notes]


def _lists(families: Sequence[str], name: str) -> dict[str, list[Any]]:
    return {
        family: getattr(importlib.import_module(f"{__package__}.{family}"), name, [])
        for family in NAMED_FAMILIES
        if family in families
    }
