"""The training examples reach their targets."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


def test_iris():
    pytest.importorskip("sklearn")
    assert example("iris")() >= 0.95


def test_scratches(tmp_path):
    pytest.importorskip("skimage")
    assert min(example("scratches")(str(tmp_path / "found.png"))) >= 0.95
    with Image.open(tmp_path / "found.png") as picture:
        assert picture.size == (1920, 1080) and (np.asarray(picture) == (0, 255, 0)).all(-1).any()
