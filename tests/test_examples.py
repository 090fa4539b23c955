"""The examples that are NumPy programs give NumPy's results."""

import runpy
from pathlib import Path

import numpy as np
from PIL import Image

from support.arrays import assert_close


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_kmeans(tmp_path):
    kmeans = example("kmeans")
    with Image.open(kmeans["PHOTO"]) as photo:
        small = photo.resize((48, 32))
    small.save(tmp_path / "small.png")
    theirs, _, ours = kmeans["main"](tmp_path / "small.png", tmp_path / "result.png")
    assert np.array_equal(ours, theirs) and len(ours.getcolors()) == 16
    with Image.open(tmp_path / "result.png") as saved:
        assert np.abs(np.asarray(saved, float) - small).mean() < 8


def test_heat():
    theirs, *ours = example("heat")["main"](points=40, steps=30)
    assert 21 < theirs[20, 10] < 60  # outside the disc
    for plate in ours:
        assert_close(plate, theirs, "float32")
