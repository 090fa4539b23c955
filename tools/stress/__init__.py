"""Stress checks. Each module with a `run` is a part of `python -m tools.stress`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))  # for its `support` package
