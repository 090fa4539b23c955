"""Each notebook runs from top to bottom, and shows no failure that it does not mean to."""

import os
from importlib import import_module
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
MEANT_FAILURES = {"2-write-your-own-op": 1}  # the softplus that overflows


def test_there_are_six():
    assert len(NOTEBOOKS) == 6


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook(path, tmp_path):
    import_module("matplotlib.font_manager")  # whose first import may warn that it is building a cache
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "outputs belong to one machine"
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    texts = [output.get("text") or output.data["text/plain"] for output in outputs]
    assert sum("✗" in text for text in texts) == MEANT_FAILURES.get(path.stem, 0)
    assert any("text/html" in output.get("data", ()) for output in outputs)
