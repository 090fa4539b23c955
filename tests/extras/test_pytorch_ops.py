"""The table of ATen ops against PyTorch, in each format and at a batch size that the export never saw."""

import pytest

import stridewise as sw

torch = pytest.importorskip("torch")

from support.torch_cases import CASES  # noqa: E402
from support.torch_files import assert_runs_alike, save  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("form", ["traced", "exported", "decomposed"])
@pytest.mark.parametrize("name", CASES)
def test_ops_give_pytorchs_values_and_dtypes(name, form, tmp_path):
    torch.manual_seed(0)
    inputs, build = CASES[name]
    reference = save(build(), inputs(3), form, tmp_path / "model.pt2")
    assert_runs_alike(sw.load_model(tmp_path / "model.pt2"), reference, inputs(4))
