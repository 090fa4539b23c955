"""sw.save and sw.load."""

import os
import re
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

import stridewise as sw
from support.arrays import DTYPES, assert_same, extremes, small
from support.processes import run

SUFFIXES = [".npy", ".npz", ".safetensors"]
LACKING = {(".npy", "bfloat16"), (".npz", "bfloat16"), (".safetensors", "complex128")}
LAYOUTS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1, 1::2],
    lambda a: np.broadcast_to(a[0], (2, *a.shape)),
    lambda a: a[0, 0, ...],
    lambda a: a[:0],
]

every_format = pytest.mark.parametrize("suffix", SUFFIXES)


def save(path, x):
    sw.save(path, x if path.suffix == ".npy" else {"x": x})


def load(path, **options):
    found = sw.load(path, **options)
    return found if path.suffix == ".npy" else found["x"]


@every_format
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_layout_and_dtype_comes_back_equal_or_is_refused(tmp_path, suffix, dtype):
    path, values = tmp_path / f"x{suffix}", np.stack([extremes(dtype), extremes(dtype)[::-1]])
    if (suffix, np.dtype(dtype).name) in LACKING:
        with pytest.raises(TypeError, match=rf"x\{suffix}.*has no {np.dtype(dtype).name}; use"):
            save(path, sw.asarray(values))
        assert not os.listdir(tmp_path)
        return
    for arrange in LAYOUTS:
        save(path, sw.asarray(arrange(values)))
        assert_same(load(path), arrange(values))
        assert load(path).flags.writeable
        if suffix == ".npy":
            assert_same(load(path, mmap=True), arrange(values))


@every_format
def test_a_tensor_is_saved_from_and_loaded_to_any_device(tmp_path, device, suffix):
    save(path := tmp_path / f"x{suffix}", sw.asarray(small((3, 4)), device=device).T)
    assert load(path).device == "cpu" and load(path, device=device).device == device
    assert_same(load(path, device=device), small((3, 4)).T)


def test_the_formats_own_libraries_read_our_files_and_we_read_theirs(tmp_path):
    values = small((3, 4))
    for suffix in SUFFIXES:
        save(tmp_path / f"x{suffix}", sw.asarray(values).T)
    with np.load(tmp_path / "x.npz") as archive:
        theirs = [np.load(tmp_path / "x.npy"), archive["x"], load_file(tmp_path / "x.safetensors")["x"]]
    assert all(np.array_equal(array, values.T) for array in theirs)
    np.savez_compressed(tmp_path / "x.npz", x=values.astype(">f4"))
    assert_same(load(tmp_path / "x.npz"), values)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_any_name_comes_back_or_is_refused(tmp_path, suffix):
    path, names = tmp_path / f"x{suffix}", ["file", "allow_pickle", "a", "a.npy", "", "b/c/", "../é"]
    for stored in ({name: i for i, name in enumerate(names)}, {}):
        sw.save(path, stored)
        assert {name: x.item() for name, x in sw.load(path).items()} == stored
    with pytest.raises(ValueError, match="can't hold the name"):
        sw.save(path, {"a\0b" if suffix == ".npz" else "__metadata__": 1})
    with pytest.raises(TypeError, match="must be strings"):
        sw.save(path, {1: 1})


def test_a_mapped_tensor_shares_the_file_is_read_only_and_outlives_a_save(tmp_path):
    sw.save(path := tmp_path / "x.npy", np.zeros(4))
    x = sw.load(path, mmap=True)
    np.load(path, mmap_mode="r+")[0] = 7
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    sw.save(path, x[:2])
    assert x.tolist() == [7, 0, 0, 0] and sw.load(path).tolist() == [7, 0]


def test_what_cannot_be_mapped_is_refused_rather_than_read(tmp_path):
    np.save(tmp_path / "big-endian.npy", np.zeros(2, ">f4"))
    for name, device in [("big-endian.npy", None), ("x.npz", None), ("x.npy", "emulator")]:
        with pytest.raises(ValueError, match=f"{name}.*mmap"):
            sw.load(tmp_path / name, mmap=True, device=device)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_objects_are_refused_both_ways(tmp_path):
    objects = np.array([Trap()])
    np.save(tmp_path / "x.npy", objects)
    np.savez(tmp_path / "x.npz", x=objects)
    for name, mmap in [("x.npy", False), ("x.npy", True), ("x.npz", False)]:
        with pytest.raises(ValueError, match=f"{name}.*[oO]bject"):
            sw.load(tmp_path / name, mmap=mmap)
        with pytest.raises(TypeError, match=f"{name}.*object"):
            save(tmp_path / name, objects)


@every_format
def test_a_file_cut_at_any_byte_gives_an_error_that_names_it(tmp_path, suffix):
    save(path := tmp_path / f"x{suffix}", small(5))
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        for mmap in {False, suffix == ".npy"}:
            with pytest.raises(ValueError, match=re.escape(str(path))):
                sw.load(path, mmap=mmap)


@every_format
def test_a_wrong_or_missing_file_gives_an_error_that_names_it(tmp_path, suffix):
    path = tmp_path / f"other{suffix}"
    with pytest.raises(FileNotFoundError, match=path.name):
        sw.load(path)
    for other in set(SUFFIXES) - {suffix}:
        save(tmp_path / f"x{other}", small(5))
        (tmp_path / f"x{other}").replace(path)
        with pytest.raises(ValueError, match=path.name):
            sw.load(path)


def test_files_with_other_contents_are_refused(tmp_path):
    np.save(tmp_path / "raw.npy", small(2, "bfloat16"))
    np.save(tmp_path / "dates.npy", np.zeros(2, "datetime64[s]"))
    with zipfile.ZipFile(tmp_path / "text.npz", "w") as archive:
        archive.writestr("notes.txt", "no array in here")
    sw.save(damaged := tmp_path / "damaged.npz", {"x": np.full(9, 65, "uint8")})
    damaged.write_bytes(damaged.read_bytes().replace(b"AAAA", b"AABA"))
    for name, why in [("raw.npy", "bfloat16"), ("dates.npy", "datetime"), ("text.npz", ""), (damaged, "CRC")]:
        with pytest.raises(ValueError, match=f"{name}.*{why}"):
            sw.load(tmp_path / name)


def test_mistaken_calls_say_what_to_do(tmp_path):
    x = sw.asarray([1])
    for path, data, error, cure in [
        (x, "x.npy", TypeError, "first argument"),
        (tmp_path / "x.pt", x, ValueError, "must end in .npy"),
        (tmp_path / "x.npy", {"x": x}, TypeError, "use .npz"),
        (tmp_path / "x.npz", x, TypeError, "pass a dict"),
        (tmp_path / "absent" / "x.npy", x, FileNotFoundError, "absent/x.npy"),
    ]:
        with pytest.raises(error, match=cure):
            sw.save(path, data)
    assert not os.listdir(tmp_path)


def save_to_a_full_disk(folder):
    import resource

    import numpy as np
    import pytest

    import stridewise as sw

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    for size in (1001, 1 << 20):  # within a write buffer, and beyond it
        for name in ("x.npy", "x.npz", "x.safetensors"):
            x = np.zeros(size, "uint8")
            with pytest.raises(OSError, match=name):
                sw.save(f"{folder}/{name}", x if name == "x.npy" else {"x": x})


def test_a_full_disk_leaves_the_old_file_whole_and_nothing_else(tmp_path):
    for suffix in SUFFIXES:
        save(tmp_path / f"x{suffix}", small(5))
    run(save_to_a_full_disk, str(tmp_path), PYTHONDONTWRITEBYTECODE=1)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == SUFFIXES
    for path in tmp_path.iterdir():
        assert_same(load(path), small(5))


@every_format
def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch, suffix):
    def interrupt(_):
        raise KeyboardInterrupt

    save(path := tmp_path / f"x{suffix}", small(5))
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(path, small(9))
    assert_same(load(path), small(5))
    assert os.listdir(tmp_path) == [path.name]


@every_format
def test_a_save_keeps_links_and_permissions(tmp_path, suffix):
    path, link, plain = tmp_path / f"x{suffix}", tmp_path / f"link{suffix}", tmp_path / "plain"
    save(path, small(5))
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    save(link, small(9))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert_same(load(path), small(9))
