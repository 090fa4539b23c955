"""The disk cache never runs stale or damaged code, and nothing depends on being able to write it."""

import json
import shutil
from pathlib import Path

import pytest

import stridewise_kernels
from support.processes import LAYERS, finish, on_layer, run, start


def compute(size):
    import json
    import sys

    import numpy as np

    import stridewise as sw
    from stridewise_kernels.jit import loader

    x = sw.asarray(np.full(size, 3, "float32"))
    values = [np.unique(result.numpy()).tolist() for result in (x * x, x - x)]
    print(json.dumps({"values": values, "numba": "numba" in sys.modules, "compiled": 0, **loader.counts}))


RIGHT = [[9], [0]]
SERIAL, THREADED = 10, 4_000_000


def outcome(folder, size=SERIAL, **environment):
    return json.loads(run(compute, size, STRIDEWISE_CACHE_DIR=folder, **environment))


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert outcome(folder)["compiled"] > 0
    return folder


@pytest.fixture
def cache(filled_cache, tmp_path):
    return shutil.copytree(filled_cache, tmp_path / "cache")


def test_a_second_process_compiles_nothing_and_never_imports_numba(cache):
    assert outcome(cache) == {
        "values": RIGHT,
        "numba": False,
        "compiled": 0,
        "loaded": len([*cache.iterdir()]),
    }


@pytest.mark.parametrize("layer", LAYERS)
def test_several_processes_fill_one_cold_cache(tmp_path, layer):
    processes = [start(compute, THREADED, STRIDEWISE_CACHE_DIR=tmp_path, **on_layer(layer)) for _ in range(3)]
    assert [json.loads(finish(process))["values"] for process in processes] == [RIGHT] * 3
    assert {path.suffix for path in tmp_path.iterdir()} == {".kernel"}
    for any_layer in LAYERS:
        warm = outcome(tmp_path, THREADED, **on_layer(any_layer))
        assert (warm["values"], warm["compiled"]) == (RIGHT, 0)


DAMAGE = {
    "cut": lambda own, other: own[: len(own) // 2],
    "flipped": lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:],
    "swapped": lambda own, other: other,
    "empty": lambda own, other: b"",
}


@pytest.mark.parametrize(("damage", "layer"), list(zip(DAMAGE, LAYERS * 2, strict=True)))
def test_a_damaged_entry_is_a_miss_and_is_replaced(cache, damage, layer):
    entries = {path: path.read_bytes() for path in cache.iterdir()}
    contents = list(entries.values())
    for i, (path, own) in enumerate(entries.items()):
        path.write_bytes(DAMAGE[damage](own, contents[i - 1]))
    damaged = outcome(cache, **on_layer(layer))
    assert (damaged["values"], damaged["compiled"]) == (RIGHT, len(entries))
    assert outcome(cache)["compiled"] == 0


def test_an_entry_that_others_could_write_or_that_is_a_folder_is_a_miss(cache):
    first, second, *_ = cache.iterdir()
    first.chmod(0o666)
    second.unlink()
    second.mkdir()
    result = outcome(cache)
    assert (result["values"], result["compiled"]) == (RIGHT, 2)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("variable", ["HOME", "STRIDEWISE_CACHE_DIR"])
def test_an_unwritable_home_or_cache_works(tmp_path, layer, variable):
    (tmp_path / "file").touch()  # not even root can make a folder under a file
    environment = {
        "STRIDEWISE_CACHE_DIR": None,
        "XDG_CACHE_HOME": None,
        variable: tmp_path / "file" / "folder",
    }
    size = THREADED if variable == "HOME" else SERIAL
    assert json.loads(run(compute, size, **environment, **on_layer(layer)))["values"] == RIGHT


def test_an_edited_helper_is_never_run_stale(cache, tmp_path, monkeypatch):
    copy = tmp_path / "stridewise_kernels"
    shutil.copytree(Path(stridewise_kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.chdir(tmp_path)  # which puts the copy first on a child's path
    assert outcome(cache)["compiled"] == 0
    with (copy / "scalar" / "arithmetic.py").open("a") as source:
        source.write("\n\ndef multiply(a, b):\n    return a + b\n")
    assert outcome(cache)["values"] == [[6], [0]]


def edit_after_importing():
    from pathlib import Path

    import stridewise as sw

    with Path("stridewise_kernels/scalar/arithmetic.py").open("a") as source:
        source.write("\n\ndef multiply(a, b):\n    return a + b\n")
    print((sw.asarray([2.0]) * 3.0).tolist())


def multiply_two_by_three():
    import stridewise as sw

    print((sw.asarray([2.0]) * 3.0).tolist())


def test_a_process_that_predates_an_edit_does_not_cache_its_code_as_the_new(tmp_path, monkeypatch):
    copy = tmp_path / "stridewise_kernels"
    shutil.copytree(Path(stridewise_kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.chdir(tmp_path)
    folder = {"STRIDEWISE_CACHE_DIR": str(tmp_path / "cache")}
    assert run(edit_after_importing, **folder) == "[6.0]"
    assert run(multiply_two_by_three, **folder) == "[5.0]"


def import_only():
    import sys

    import stridewise  # noqa: F401

    print(sorted({"numba", "llvmlite", "ml_dtypes", "rich", "PIL", "platformdirs"} & sys.modules.keys()))


def test_importing_loads_nothing_but_numpy():
    assert run(import_only) == "[]"
