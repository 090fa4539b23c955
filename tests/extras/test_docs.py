"""The code in the README and the docs. It is among the extra tests because some pages use other libraries."""

from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import stridewise as sw
from support.processes import run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def program_of(page):
    """A page's Python blocks, each at its own line numbers, so that a traceback points into the page."""
    program = ""
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence" and token.info.startswith("py"):
            program += "\n" * (token.map[0] + 1 - program.count("\n")) + token.content
    return program


def execute(program, page, folder):
    import os

    os.chdir(folder)
    exec(compile(program, page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order_in_a_fresh_process(page, tmp_path):
    run(execute, program_of(page), str(page), str(tmp_path), MPLBACKEND="agg")


def test_a_broken_block_is_found_and_placed(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "```python\nx = 0\n```\n\n- item\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(AssertionError, match=r'page.md", line 7'):
        run(execute, program_of(page), str(page), str(tmp_path))


def spellings():
    section = (ROOT / "docs" / "migrating.md").read_text().split("## The same result")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    assert rows
    return [[cell.strip("`") for cell in row] for row in rows]


@pytest.mark.parametrize("row", spellings(), ids=lambda row: row[-1])
def test_spellings_side_by_side_give_the_same_result(row):
    torch = pytest.importorskip("torch")
    results = []
    for source, library in zip(row, (np, torch, sw), strict=True):
        x = library.asarray(np.array([[1, -2, 3], [-4, 6, 5]], "float32"))
        names = {"np": np, "torch": torch, "sw": sw, "x": x, "y": x * 2, "i": library.asarray([2, 0])}
        results.append(np.asarray(eval(source, names)))
    for result in results[:2]:
        np.testing.assert_allclose(results[2], result, rtol=1e-6, strict=True)
