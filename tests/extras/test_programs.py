"""The benchmark's ordinary programs, which are fair only if both libraries compute in the same dtypes."""

import numpy as np
import pytest

from stridewise_bench.answers import each_result, first_fault
from stridewise_bench.cases.operand import draw_arrays
from stridewise_bench.cases.programs import CASES
from stridewise_bench.libraries import NUMPY, load_stridewise


@pytest.mark.parametrize("listed", CASES, ids=lambda case: case.name)
def test_a_program_gives_numpys_answer_in_numpys_dtypes(listed):
    case = listed.redrawn(1)
    arrays = draw_arrays(case.operands, 1)
    ours, theirs = (
        [np.asarray(x) for x in each_result(case.spellings[library.name](library, *arrays)())]
        for library in (load_stridewise("cpu"), NUMPY)
    )
    assert [x.dtype for x in ours] == [x.dtype for x in theirs]
    assert first_fault(ours, theirs, case.tolerance) is None
