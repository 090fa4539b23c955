"""Damaged PyTorch files load or get a clear error. `STRIDEWISE_FUZZ_ROUNDS` makes the search longer."""

import json
import os
import random
import re
import tracemalloc
from contextlib import suppress

import pytest

import stridewise as sw
from stridewise.interop.budget import FREE_BYTES
from stridewise.models.errors import ModelFileError
from support.pytorch_samples import SAMPLES, calls_of, members_of, zipped

pytestmark = pytest.mark.filterwarnings("ignore:the model changes its own")

ROUNDS = int(os.environ.get("STRIDEWISE_FUZZ_ROUNDS", 60))
ODD_VALUES = None, True, -1, 0, 1, 7, 2**31, 2**63, 1e300, "", "x", [], {}, [[]], {"as_int": -(2**40)}


def with_other_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        inserted = rng.choice(
            [rng.randbytes(1), rng.randbytes(1), b"\xff" * 4, bytes(4), data[source : source + 9]]
        )
        data[at : at + rng.choice([len(inserted), len(inserted), 0, 3])] = inserted
    return bytes(data)


def with_other_words(data, rng):
    """Most of these still parse."""
    lines = data.decode().splitlines(keepends=True)
    if rng.random() < 0.3:
        lines[rng.randrange(len(lines))] = rng.choice([*lines, ""])
        return "".join(lines)
    parts = re.split(r"(\w+)", "".join(lines))
    words = [*parts[1::2], *map(repr, ODD_VALUES), "(x, x)", "lambda: 0", "*x"]
    parts[rng.randrange(1, len(parts), 2)] = rng.choice(words)
    return "".join(parts)


def with_other_json(data, rng):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [place for key in keys for place in [(value, key), *places(value[key])]]

    everywhere = places(tree := json.loads(data))
    (container, key), (other, other_key) = rng.choices(everywhere, k=2)
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice([rng.choice(ODD_VALUES), json.loads(json.dumps(other[other_key]))])
    return json.dumps(tree)


def try_out(path, inputs):
    if path.suffix == ".pth":
        try:
            sw.load(path)
        except ValueError as error:
            assert isinstance(error.__cause__, ValueError | NotImplementedError)
        return
    try:
        model = sw.load_model(path)
    except ModelFileError:
        return
    # This runs each step, but on tensors without data, so that a changed size or loop does no harm.
    with suppress(ValueError, TypeError, IndexError, NotImplementedError):
        model.graph(*inputs)


@pytest.mark.parametrize(
    ("name", "suffix", "damage"),
    [
        *((name, None, with_other_bytes) for name in ("cnn.pt", "cnn.pt2", "checkpoint.pth", "legacy.pth")),
        *(
            (name, ".pkl", with_other_bytes)
            for name in ("cnn.pt", "branches.pt", "checkpoint.pth", "protocol-4.pth")
        ),
        *((name, ".py", with_other_words) for name in ("encoder.pt", "branches.pt", "loops.pt", "writes.pt")),
        *((name, ".json", with_other_json) for name in ("cnn.pt2", "encoder.pt2", "control.pt2")),
        ("cnn-frozen.pt", ".py", with_other_bytes),
        ("cnn-decomposed.pt2", ".json", with_other_bytes),
    ],
)
def test_damage_gives_only_clear_errors(name, suffix, damage, tmp_path):
    rng, path = random.Random(f"{name} {suffix}"), tmp_path / name
    inputs = next((inputs for inputs, _ in calls_of(name)), None)
    members = members_of(name) if suffix else {}
    targets = {member: len(data) for member, data in members.items() if member.endswith(suffix)}
    try_out(SAMPLES / name, inputs)  # so that imports are not traced
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            if suffix:
                (member,) = rng.choices(list(targets), list(targets.values()))
                zipped(path, members | {member: damage(members[member], rng)})
            else:
                path.write_bytes(damage((SAMPLES / name).read_bytes(), rng))
            try_out(path, inputs)
        assert tracemalloc.get_traced_memory()[1] < 2 * FREE_BYTES
    finally:
        tracemalloc.stop()
