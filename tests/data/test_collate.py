from collections import namedtuple

import numpy as np
import pytest

import stridewise as sw
from stridewise.data import default_collate, describe, pad_collate
from support.images import photo

Pair = namedtuple("Pair", "left right")


def test_nests_keep_their_form(device):
    samples = [
        {
            "x": sw.full((2,), i, sw.int8, device=device),
            "more": Pair(np.float64(i), [i, i / 2, f"#{i}", i > 0]),
        }
        for i in range(2)
    ]
    batch = default_collate(samples)
    assert (batch["x"].tolist(), batch["x"].dtype, batch["x"].device) == ([[0, 0], [1, 1]], sw.int8, device)
    whole, half, names, flags = batch["more"].right
    assert [x.dtype for x in (batch["more"].left, whole, half, flags)] == [
        sw.float64,
        sw.int64,
        sw.float32,
        sw.bool,
    ]
    assert (half.tolist(), names) == ([0, 0.5], ["#0", "#1"])
    assert default_collate([1, 2.5]).tolist() == [1, 2.5]


def test_each_sample_is_copied_once():
    report = sw.explain(default_collate, [np.full((3, 4), i).T for i in range(5)])
    assert len(report.launches) == 5 and report.result.is_contiguous()


def test_padding_gives_values_and_lengths():
    tokens, labels = pad_collate([([5, 6, 7], 1), ([], 0), ([8], 1)], padding_value=-1)
    assert (
        tokens.values.tolist() == [[5, 6, 7], [-1, -1, -1], [8, -1, -1]] and tokens.values.dtype == sw.int64
    )
    assert (tokens.lengths.tolist(), labels.tolist()) == ([3, 0, 1], [1, 0, 1])
    assert pad_collate([[1], [2.5, 3]]).values.tolist() == [[1, 0], [2.5, 3]]


def test_padding_can_differ_by_field():
    samples = [{"frames": np.ones((n, 2)), "tags": [3] * n, "speaker": np.ones(4)} for n in (1, 2)]
    batch = pad_collate(samples, {"tags": -100}, fields=["frames", "tags"])
    assert batch["frames"].values.tolist() == [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]
    assert (batch["tags"].values.tolist(), batch["speaker"].shape) == ([[3, -100], [3, 3]], (2, 4))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([(np.ones(2),), (np.ones(1),)], r"sample\[0\] has shape \(2,\).*\(1,\) at position 1.*pad_collate"),
        ([np.ones(2), np.ones(2, int)], "dtype"),
        ([{"a": 1}, {"a": 1, "b": 2}], "keys"),
        ([[1], [1, 2]], "length"),
        ([1, None], "NoneType"),
        ([photo()], "ToTensor"),
        ([], "no samples"),
    ],
)
def test_samples_that_do_not_fit_together_are_explained(samples, message):
    with pytest.raises((TypeError, ValueError), match=message):
        default_collate(samples)


def test_describe_shows_shapes_ranges_and_nans(device):
    x = sw.asarray([[-1.5, np.nan], [2, np.inf]], sw.bfloat16, device=device)
    rows = describe({"x": x, "y": Pair(np.arange(3), ["a", "b"]), "z": sw.zeros(0)}).splitlines()
    assert [" ".join(row.split()) for row in rows] == [
        f"batch['x'] (2, 2) bfloat16 {device} -1.5 to 2, 1 NaN, 1 inf",
        "batch['y'].left (3,) int64 cpu 0 to 2",
        "batch['y'].right (2,) list ['a', 'b']",
        "batch['z'] (0,) float32 cpu empty",
    ]


def test_describe_takes_a_tensor_that_requires_a_gradient():
    assert "1 to 1" in describe(sw.ones(2, requires_grad=True))
