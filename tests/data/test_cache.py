import os
import pickle
import shutil
from collections import namedtuple

import numpy as np
import pytest
from PIL import Image

import stridewise as sw
from stridewise import data
from stridewise.data import CachedDataset, ImageFolder, stores, vision
from support.images import make_folder, photo
from support.loading import Computed, flat

Pair = namedtuple("Pair", "left right")
LARGE = 1 << 24


@pytest.fixture(params=["memory", "disk"])
def directory(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else None


def test_a_hit_is_a_faithful_copy_that_can_be_changed(directory):
    sample = {
        "tensor": sw.asarray([[1.5, 2], [3, 4]], sw.bfloat16).T,
        7: Pair([np.arange(3), np.float32(2)], (None, "é", b"\0", 2**70, float("inf"), True)),
        "image": photo().quantize(5),
    }
    cached = CachedDataset([sample], LARGE, directory)
    for _ in range(2):
        got = cached[0]
        assert repr(got[7]) == repr(sample[7]) and repr(got["tensor"]) == repr(sample["tensor"])
        np.testing.assert_array_equal(got["image"].convert("RGB"), sample["image"].convert("RGB"))
        got["tensor"] += 1
        got[7].left[0] += 1
    assert (cached.hits, cached.misses) == (1, 1)


def test_a_cache_smaller_than_the_dataset_keeps_its_bound_and_still_hits(directory):
    cached = CachedDataset(Computed(20, lambda index: np.full(1000, index, np.uint8)), 6500, directory)
    for _ in range(3):
        assert sorted(row[0] for row in flat(data.DataLoader(cached, 2, True, num_workers=3))) == list(
            range(20)
        )
    assert cached.hits in (10, 12) and cached.nbytes <= 6500
    assert not directory or sum(path.stat().st_size for path in directory.iterdir()) == cached.nbytes


def test_random_steps_come_after_the_cache_or_are_refused(tmp_path):
    make_folder(tmp_path, 2)
    cached = CachedDataset(ImageFolder(tmp_path), LARGE, transform=vision.RandomCrop(4))
    assert len({cached[1][0].tobytes() for _ in range(9)}) > 1 and cached[1][1] == 1
    with pytest.raises(ValueError, match="transform="):
        CachedDataset(ImageFolder(tmp_path, vision.RandomCrop(4)), LARGE)[0]
    with pytest.raises(TypeError, match="can't keep a set"):
        CachedDataset([{1}], LARGE)[0]


def test_a_later_run_reuses_only_what_is_still_true(tmp_path):
    (root := tmp_path / "images" / "b").mkdir(parents=True)
    Image.new("RGB", (8, 8), "red").save(path := root / "a.bmp")

    def run(transform=None, **options):
        dataset = ImageFolder(root.parent, transform, allow_empty=True, **options)
        cached = CachedDataset(dataset, LARGE, tmp_path / "cache")
        np.testing.assert_array_equal(cached[0][0], dataset[0][0], strict=True)
        assert cached[0][1] == dataset[0][1]
        return "miss" if cached.misses else "hit"

    assert [run(), run(), run(mode="gray")] == ["miss", "hit", "miss"]
    assert [run(vision.Resize(size)) for size in (4, 4, 5)] == ["miss", "hit", "miss"]
    assert [run(vision.Compose([lambda image, n=n: image.resize((n, n))])) for n in (2, 3)] == ["miss"] * 2
    before = path.stat()
    Image.new("RGB", (8, 8), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size and run() == "miss"
    (root.parent / "a").mkdir()
    assert run() == "miss"


def test_other_datasets_share_a_folder_only_under_one_key(tmp_path):
    def first(dataset, key=None):
        return CachedDataset(dataset, LARGE, tmp_path, key=key)[0]

    assert [first([1]), first([2]), first([3], "v1"), first([4], "v1"), first([5], "v2")] == [1, 2, 3, 3, 5]
    assert [first(data.Subset([6, 7], [i]), "v1") for i in (0, 1)] == [6, 7]


class Loud:
    def __reduce__(self):
        return pytest.fail, ("the cache ran what it read",)


@pytest.mark.parametrize("harm", ["cut", "flipped", "swapped", "pickled", "writable"])
def test_a_damaged_or_foreign_file_is_a_miss(tmp_path, harm):
    cached = CachedDataset([np.arange(9), np.ones(9)], LARGE, tmp_path)
    cached[0]
    (path,) = tmp_path.iterdir()
    cached[1]
    content = path.read_bytes()
    if harm == "swapped":
        shutil.copy(next(other for other in tmp_path.iterdir() if other != path), path)
    elif harm == "writable":
        path.chmod(0o666)
    elif harm == "pickled":
        record = pickle.dumps(Loud())
        path.write_bytes(stores._digest(path.stem, record) + record)
    else:
        path.write_bytes(content[:-1] + b"\1" * (harm == "flipped"))
    assert [cached[0].tolist() for _ in range(2)] == [list(range(9))] * 2
    assert (cached.hits, cached.misses) == (1, 3)


def test_old_entries_make_room_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes.sample").write_bytes(bytes(9000))
    for key in ("old", "new"):
        cached = CachedDataset([bytes(1000)] * 3, 3500, tmp_path, key=key)
        assert list(cached) == list(cached) and cached.hits == 3
    assert len(list(tmp_path.iterdir())) == 4 and (tmp_path / "notes.sample").exists()


def test_a_folder_that_vanishes_costs_no_sample(tmp_path):
    cached = CachedDataset([1], LARGE, tmp_path / "cache")
    (tmp_path / "cache").rmdir()
    assert cached[0] == 1
