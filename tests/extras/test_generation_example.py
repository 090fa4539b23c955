"""The text generator agrees with transformers, on distilgpt2's real weights."""

import itertools
import runpy
from pathlib import Path

import pytest

from stridewise.nn import functional as F


def test_it_gives_the_tokens_of_transformers_greedy_search_from_two_traces(monkeypatch):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py"))
    gelu, traced = F.gelu, itertools.count()
    monkeypatch.setattr(F, "gelu", lambda x, **options: (next(traced), gelu(x, **options))[1])
    prompt, found = example["main"](count=40)
    assert next(traced) == 2 * example["LAYERS"]

    theirs = transformers.AutoModelForCausalLM.from_pretrained(example["MODEL"])
    expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
    assert prompt + found == expected[0].tolist() and len(set(found)) > 10
