import numpy as np
import pytest
from PIL import Image

from stridewise import data
from stridewise.data import CSVImageDataset, ImageFolder, vision
from support.images import encoded, make_folder, photo


def test_concatenations_and_subsets_index_through():
    joined = data.ConcatDataset(["ab", "", "cde"])
    assert (list(joined), joined[-1], list(data.Subset(joined, np.array([4, 0])) + "z")) == (
        list("abcde"),
        "e",
        list("eaz"),
    )
    with pytest.raises(ValueError, match="one length"):
        data.TensorDataset(np.ones(2), np.ones(3))


@pytest.mark.parametrize(
    ("lengths", "counts"), [([3, 7], [3, 7]), ([0, 0.35, 0.65], [0, 4, 6]), ([0.7, 0.2, 0.1], [7, 2, 1])]
)
def test_a_split_is_a_partition(lengths, counts):
    parts = [list(part) for part in data.random_split(range(10), lengths, seed=1)]
    assert list(map(len, parts)) == counts and sorted(x for part in parts for x in part) == list(range(10))
    assert parts == [list(part) for part in data.random_split(range(10), lengths, seed=1)]


@pytest.mark.parametrize("lengths", [[3, 6], [0.5, 0.6], [11, -1], [1.5, -0.5], []])
def test_lengths_that_do_not_add_up_are_refused(lengths):
    with pytest.raises(ValueError, match="must sum"):
        data.random_split(range(10), lengths)


def test_a_folder_is_read_past_its_litter(tmp_path):
    paths = make_folder(tmp_path, 4)
    paths[1] = paths[1].rename(paths[1].with_suffix(".JPEG"))
    (tmp_path / "dog" / "more").mkdir()
    paths[3] = paths[3].rename(tmp_path / "dog" / "more" / "a.jpg")
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    for name in [
        "README.txt",
        "cover.jpg",
        "cat/Thumbs.db",
        "cat/._000.jpg",
        ".ipynb_checkpoints/a.jpg",
        "__MACOSX/a.jpg",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    dataset = ImageFolder(tmp_path, target_transform=str)
    assert dataset.samples == list(zip(map(str, paths), [0, 0, 1, 1], strict=True))
    assert (dataset.classes, dataset[2][0].mode, dataset[2][1]) == (["cat", "dog"], "RGB", "1")


@pytest.mark.parametrize("kind", [ImageFolder, CSVImageDataset])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "classes.txt"}, "a list of names"),
        ({"classes": {"cat", "dog"}}, "sorted"),
        ({"classes": ["cat", "dog", "cat"]}, "'cat' twice"),
        ({"transform": [vision.ToTensor()]}, "Compose"),
    ],
)
def test_options_that_would_mislabel_or_fail_later_are_refused(tmp_path, kind, options, message):
    make_folder(tmp_path, 2)
    (tmp_path / "labels.csv").write_text("path,label\na.jpg,cat")
    with pytest.raises((TypeError, ValueError), match=message):
        kind(tmp_path if kind is ImageFolder else tmp_path / "labels.csv", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.Subset("abc", [True, False]), "bools"),
        (lambda: data.Subset("abc", list(np.ones(3, bool))), "bools"),
        (lambda: data.random_split("abc", 0.8), "a length for each part"),
        (lambda: CSVImageDataset("labels.csv", path_column=0), "by their names"),
        (lambda: vision.Resize(224, 224), "one tuple"),
        (lambda: vision.RandomResizedCrop(224, 224), r"scale must be \(low, high\)"),
        (lambda: vision.Normalize([0.5] * 3, [0.5] * 2), "for each channel"),
    ],
)
def test_common_slips_are_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_an_empty_class_never_shifts_labels_silently(tmp_path):
    make_folder(tmp_path, 2)
    (tmp_path / "cow").mkdir()
    with pytest.raises(FileNotFoundError, match="cow holds no images"):
        ImageFolder(tmp_path)
    assert ImageFolder(tmp_path, allow_empty=True).targets == [0, 2]
    assert ImageFolder(tmp_path, classes=["dog", "ant", "cat"]).targets == [2, 0]
    with pytest.raises(ValueError, match="not one of the classes"):
        ImageFolder(tmp_path, classes=["dog"])
    with pytest.raises(FileNotFoundError, match="no subfolders"):
        ImageFolder(tmp_path / "cat")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("crop", [[], [vision.CenterCrop((161, 190)), vision.RandomHorizontalFlip(1)]])
def test_reduced_decoding_stays_aligned_and_can_be_turned_off(tmp_path, orientation, crop):
    # On ramps, a shift of one stored pixel changes values by about a level.
    ramps = np.dstack([*np.indices((241, 249)), np.zeros((241, 249))]).astype(np.uint8)
    (tmp_path / "a").mkdir()
    (path := tmp_path / "a" / "a.jpg").write_bytes(
        encoded(Image.fromarray(ramps), "JPEG", orientation, quality=95)
    )
    transform = vision.Compose([*crop, vision.Resize(30), vision.ToTensor()])
    reduced, full = (
        ImageFolder(tmp_path, transform, reduced_decode=on)[0][0].numpy() for on in (True, False)
    )
    np.testing.assert_array_equal(full, transform(vision.read_image(path)))
    difference = (reduced - full)[:, 1:-1, 1:-1] * 255
    assert difference.any() and abs(difference.mean((1, 2))).max() < 0.5


def test_reduced_decoding_never_enlarges(tmp_path):
    (tmp_path / "a").mkdir()
    photo(200, 127).save(tmp_path / "a" / "a.jpg")
    np.testing.assert_array_equal(
        *(ImageFolder(tmp_path, vision.Resize(64), reduced_decode=x)[0][0] for x in (1, 0))
    )


def labelled(tmp_path, text, **options):
    (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    dataset = CSVImageDataset(tmp_path / "labels.csv", **options)
    return [(path.removeprefix(f"{tmp_path}/"), label) for path, label in dataset.samples]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.jpg,1\nb c.jpg,0\n",
        "\ufeffpath,label\r\nx\\a.jpg,1\r\nb c.jpg,0",
        "path,label\nx/a.jpg,1.000000e+00\nb c.jpg,0E+00\nTotal,1\n",
        "path,label\nx/a.jpg,a\xa0z\nb c.jpg,a  b\0\n",
        "path,label\rx/a.jpg,1.0\rb c.jpg,0.0\r",
        "sep=;\nPath; LABEL \nx/a.jpg; 1,0\n b c.jpg ;0\n",
        "Pets, by label,\n\nlabel\tnote\tpath\n1\ta, b\tx/a.jpg\n\n\t\t\n0\t\tb c.jpg\n",
        ',"path", "label",\n0,"x/a.jpg", "dog",\n# checked\n,path,label\n1,"b c.jpg", "cat",\n,,,\n',
    ],
)
def test_label_files_as_people_save_them_read_alike(tmp_path, text):
    assert labelled(tmp_path, text) == [("x/a.jpg", 1), ("b c.jpg", 0)]


def test_paths_start_from_the_label_file(tmp_path, monkeypatch):
    make_folder(tmp_path / "set", 2)
    (tmp_path / "set" / "labels.csv").write_text("path,label\ndog/001.jpg,dog\ncat/000.jpg,cat\n")
    monkeypatch.chdir(tmp_path)
    dataset = CSVImageDataset("set/labels.csv", vision.ToTensor())
    monkeypatch.chdir("/")
    assert (dataset[0][0].shape, dataset[0][1], dataset.classes) == ((3, 30, 40), 1, ["cat", "dog"])


@pytest.mark.parametrize(
    ("text", "cause", "options", "labels"),
    [
        ("file,kind\na,1", "no header names", {"path_column": "File", "label_column": "kind"}, [1]),
        ("path,label\na,café".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, [0]),
        ("path,label\na,1".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, [1]),
        ("path,label\na,cat\nb,Cat", "line 3.*'cat' on line 2", {"classes": ["dog", "CAT"]}, [1, 1]),
        ("path,label\na,7\nb,x", "line 2.*line 3", {"labels": "name"}, [0, 1]),
        ("path,label\na,NA\nb,EU", "line 2.*no label", {"labels": "name"}, [1, 0]),
        ("path,label\na,1.000", "line 2.*whole number", {"labels": "float"}, [1.0]),
        ("path;label\na;1,5", "line 2.*whole number", {"labels": "float", "decimal": ","}, [1.5]),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_an_option_settles_it(tmp_path, text, cause, options, labels):
    with pytest.raises(ValueError, match=f"labels.csv.*{cause}"):
        labelled(tmp_path, text)
    assert [label for _, label in labelled(tmp_path, text, **options)] == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("path,label\n", "no rows"),
        ("path,label,Label\na,1,2", "two columns"),
        ("path,label\na,1\nb", "line 3: 'b' has no label"),
        ("path,label\n,1", "line 2.*no path"),
        ("path,label\na,b.jpg,1", "line 2.*more cells"),
        ('path,label\n"a,1\nb,2\n', "line 2.*quote"),
    ],
)
def test_a_broken_label_file_names_the_line(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        labelled(tmp_path, text)


def test_targets_are_a_plain_list_that_may_be_replaced(tmp_path):
    make_folder(tmp_path)
    dataset = ImageFolder(tmp_path)
    assert dataset.targets is dataset.targets  # or a loop that indexes it would take quadratic time
    dataset.samples, dataset.targets = dataset.samples[:1], dataset.targets[:1]
    assert dataset.targets == [dataset[0][1]]


@pytest.mark.parametrize("spelling", ["Cat", "cat.", "\uff43\uff41\uff54"])
def test_another_spelling_of_a_label_makes_no_class_of_its_own(tmp_path, spelling):
    (file := tmp_path / "labels.csv").write_text(f"path,label\na,cat\nb,{spelling}\nc,dog\n", "utf-8")
    with pytest.raises(ValueError, match=r"line 3.*is 'cat' on line 2"):
        CSVImageDataset(file)
    assert CSVImageDataset(file, classes=["cat", "dog"]).targets == [0, 0, 1]
