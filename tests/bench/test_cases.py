import ast

import numpy as np
import pytest

from stridewise_bench.answers import reference_answers
from stridewise_bench.cases.case import case, einsum, matmul, select
from stridewise_bench.cases.families import named_cases
from stridewise_bench.cases.operand import draw_arrays, f32, indices
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.cases.sweep import sweep_cases
from stridewise_bench.cases.wide import WIDE
from stridewise_bench.errors import BenchError

TABLES = pytest.mark.parametrize(
    "table",
    [[*SCOREBOARD, *named_cases(["fused", "nn"])], [*WIDE, *named_cases(["fused"], wide=True)]],
    ids=["scoreboard", "wide"],
)


@TABLES
def test_names_are_unique_within_a_family(table):
    assert len({(row.family, row.name) for row in table}) == len(table)


def test_every_spelling_is_one_statement():
    for row in (*SCOREBOARD, *WIDE):
        assert all(len(ast.parse(source).body) == 1 for source in row.spellings.values()), row.name


@TABLES
def test_redrawn_operands_still_fit_together(table):
    for row in table:
        fresh = row.resized(lambda extent: 12 + extent % 7).redrawn(seed=1)
        for answer in reference_answers(fresh, draw_arrays(fresh.operands, 0)):
            assert np.isfinite(answer.astype(np.complex128)).all(), row.name


def test_a_seed_draws_similar_sizes_with_odd_ones_among_them():
    listed = matmul("square", f32, 1024, 1024, 1024)
    shapes = [listed.redrawn(seed).operands[0].shape for seed in range(20)]
    assert len(set(shapes)) == 20
    assert all(800 <= extent <= 1280 for shape in shapes for extent in shape)
    assert {extent % 2 for shape in shapes for extent in shape} == {0, 1}
    assert listed.redrawn(3) == listed.redrawn(3)


def test_a_seed_keeps_channel_and_broadcast_axes():
    image, mean = case("centre", "a - b", f32(32, 3, 224, 224), f32(3, 1, 1)).redrawn(5).operands
    assert (image.shape[1], mean.shape) == (3, (3, 1, 1))


def test_a_seed_keeps_fixed_axes():
    (stem,) = select(named_cases(["nn"]), [], ["7x7"])
    assert {stem.redrawn(seed).operands[1].shape[1:] for seed in range(9)} == {(3, 7, 7)}


def test_only_products_count_flops():
    assert matmul("batch", f32, 3, 5, 7, batch=11).flops == 2 * 3 * 5 * 7 * 11
    assert einsum("chain", "ij,jk,k->i", f32(3, 5), f32(5, 7), f32(7)).flops == 2 * (5 * 7 + 3 * 5)
    assert case("add", "a + b", f32(8), f32(8)).flops == 0


def test_indices_cover_the_axis_they_point_into():
    _, index = draw_arrays([f32(50, 6), indices(500, axis=1)], 0)
    assert set(index.tolist()) == set(range(6))


def test_a_sweep_runs_from_one_element_to_its_cap_through_odd_sizes():
    sizes = [row.operands[0].shape[0] for row in sweep_cases(100) if row.name == "add"]
    assert sizes == [1, 3, 4, 9, 16, 33, 64, 100]
    assert max(np.prod(row.operands[0].shape) for row in sweep_cases(10**8)) == 10**8


def test_filters_combine():
    chosen = select(SCOREBOARD, ["reduce"], ["ARGMAX axis"])
    assert [row.name for row in chosen] == ["argmax axis 0", "argmax axis 1"]


def test_filters_that_match_nothing_say_so():
    with pytest.raises(BenchError, match="choose from small, elementwise"):
        select(SCOREBOARD, ["reduction"], [])
    with pytest.raises(BenchError, match="'fft'"):
        select(SCOREBOARD, [], ["fft"])
