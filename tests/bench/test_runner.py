"""NumPy plays every contender here, so that wrong answers can be staged."""

from dataclasses import replace

import numpy as np
import pytest

from stridewise_bench import peers, runner
from stridewise_bench.answers import find_fault
from stridewise_bench.cases.case import Case, case
from stridewise_bench.cases.operand import f32
from stridewise_bench.cases.scoreboard import SCOREBOARD
from stridewise_bench.cases.wide import WIDE
from stridewise_bench.libraries import NUMPY
from stridewise_bench.results import OURS
from stridewise_bench.runner import hopeless_peers, run_case

AS_OURS = replace(NUMPY, name=OURS)
AS_TORCH = replace(NUMPY, name="torch")


def run(row, ours=AS_OURS, peers=(NUMPY, AS_TORCH)):
    def sample(contenders):
        for repeat in contenders.values():
            repeat(2)
        return {name: [{OURS: 1.0, "numpy": 3.0, "torch": 2.0}[name]] for name in contenders}

    return run_case(row, ours, peers, sample)


def test_the_ratio_is_against_the_fastest_peer():
    result = run(case("add", "a + b", f32(10), f32(10)))
    assert (result.best_peer, result.ratio, result.faults) == ("torch", 2.0, {})
    assert result.bytes_moved == 120


def test_a_peer_without_the_op_is_absent():
    assert set(run(case("negate", "-a", f32(10), torch=None)).timings) == {OURS, "numpy"}


@pytest.mark.parametrize(
    ("source", "fault"),
    [("a * 1.001", "element"), ("a[1:] * 1", "shape"), ("a > 0", "dtype"), ("a", "view"), ("a.x", "raised")],
)
def test_a_wrong_answer_of_ours_is_reported_and_not_timed(source, fault):
    result = run(case("copy", source, f32(10), numpy="a.copy()"))
    assert fault in result.faults[OURS]
    assert result.timings == {}


def test_an_inaccurate_peer_is_noted_and_still_counts():
    result = run(case("negate", "-a", f32(10), torch="a * -1.001"))
    assert (list(result.faults), result.best_peer) == (["torch"], "torch")


def test_checking_an_in_place_case_leaves_the_shared_input_alone():
    assert run(case("add in place", "a += b", f32(10), f32(10))).faults == {}


def test_every_result_of_a_set_up_function_is_checked():
    def row(ours):
        spellings = {OURS: lambda library, *arrays: lambda: ours(*arrays)}
        return Case("pair", (f32(10),) * 4, spellings, lambda a, b, c, d: (a + b, c * d))

    right = run(row(lambda a, b, c, d: (a + b, c * d)))
    assert (right.faults, right.bytes_moved) == ({}, 240)
    assert run(row(lambda a, b, c, d: (a + b, c + d))).faults[OURS].startswith("result 1: element 0")
    assert run(row(lambda a, b, c, d: a + b)).faults[OURS] == "1 results, expected 2"


def test_each_contender_is_set_up_once_with_state_of_its_own():
    states = []

    def set_up(library, state):
        states.append(state)
        return lambda: np.add(state, 1, out=state)

    spellings = dict.fromkeys((OURS, "numpy", "torch"), set_up)
    result = run(Case("step", (f32(10),), spellings, lambda state: state + 1, in_place=True))
    assert (result.faults, len(states)) == ({}, 3)
    assert all((state >= 2).all() and (state <= 4).all() for state in states)


def test_a_case_may_have_its_own_tolerance():
    row = case("negate", "a * -1.001", f32(10), numpy="-a")
    assert OURS not in run(replace(row, tolerance=2e-3)).faults
    assert OURS in run(replace(row, tolerance=1e-4)).faults


def test_contenders_share_their_input_memory():
    addresses = set()

    def adopt(array):
        addresses.add(array.ctypes.data)
        return array

    run(case("negate", "-a", f32(10)), replace(AS_OURS, adopt=adopt), [replace(NUMPY, adopt=adopt)])
    assert len(addresses) == 1


def test_every_numpy_spelling_gives_the_reference_answer_in_a_new_array():
    for row in (*SCOREBOARD, *WIDE):
        if "numpy" in row.spellings:
            small = row.resized(lambda extent: 12 + extent % 7)
            assert run(replace(small, spellings={OURS: row.spellings["numpy"]})).faults == {}, row.name


def test_one_bad_element_in_a_large_answer_is_found():
    reference = np.ones(100_000)
    answer = reference.astype(np.float32)
    assert find_fault(answer, reference) is None
    answer[-1] = np.nan
    assert find_fault(answer, reference) == "element 99999 is nan, expected 1.0"


def test_integers_must_be_exact():
    assert find_fault(np.array([2**60 + 1]), np.array([2**60])) is not None


def test_only_a_slow_peer_far_behind_another_is_hopeless():
    assert hopeless_peers({OURS: 9.0, "numpy": 1.0, "torch": 0.01}) == ["numpy"]
    assert hopeless_peers({OURS: 0.001, "numpy": 1.0, "torch": 0.5}) == []
    assert hopeless_peers({OURS: 0.001, "numpy": 1e-6, "torch": 1e-3}) == []


def test_a_peer_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setattr(peers.importlib.util, "find_spec", {"numpy": "found"}.get)
    loaded, (note,) = peers.load_peers(["numpy", "torch"], "cpu", 1)
    assert loaded == [NUMPY]
    assert note.startswith("torch is not installed")


@pytest.mark.parametrize(("first", "kept"), [(1.0, 1.0), (9.0, 3.0)])
def test_a_glance_that_we_lose_is_replaced_by_a_second_look(monkeypatch, first, kept):
    looks = iter([{OURS: [first], "numpy": [2.0]}, {OURS: [3.0], "numpy": [2.0]}])
    monkeypatch.setattr(runner, "interleave", lambda contenders, effort: next(looks))
    assert runner.glance({})[OURS] == [kept]
