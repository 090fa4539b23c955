import runpy
from pathlib import Path


def test_the_page_matches_the_docstrings():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "write_api_reference.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written.splitlines() == tool["page"]().splitlines(), "run python tools/write_api_reference.py"
