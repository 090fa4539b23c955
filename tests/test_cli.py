import numpy as np
import pytest
from PIL import Image

from stridewise.cli import demo, main


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(demo, "_median_seconds", lambda call: 1.0)


@pytest.fixture
def picture():
    with Image.open(demo.SAMPLE) as sample:
        return sample.resize((96, 64))


def test_demo_checks_the_included_photo_and_names_its_kernels(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    for expected in ("public domain", "1040 patches", "matmul.packed", "softmax+argmax", "NumPy: passed"):
        assert expected in printed


def test_demo_fails_when_the_answer_is_wrong(monkeypatch, capsys, picture, tmp_path):
    picture.save(tmp_path / "a.png")
    monkeypatch.setattr(demo, "attend", lambda pixels, patch, attend=demo.attend: attend(pixels // 2, patch))
    assert main(["demo", str(tmp_path / "a.png")]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_a_repeated_patch_matches_its_twin():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8)
    pixels[16:, 32:] = pixels[:16, :16]
    best = demo.attend(pixels, 16)[1].tolist()
    assert (best[0], best[5]) == (5, 0)


@pytest.mark.parametrize(("size", "patches"), [((2, 1), 2), ((20, 20), 4), ((3000, 100), 128)])
def test_demo_takes_tiny_flat_and_wide_images(tmp_path, capsys, size, patches):
    Image.new("RGB", size, "black").save(tmp_path / "a.png")
    assert main(["demo", str(tmp_path / "a.png")]) == 0
    assert f" {patches} patches" in capsys.readouterr().out


def test_bad_files_are_named_and_the_rest_still_run(picture, tmp_path, capsys, monkeypatch):
    picture.save(tmp_path / "good.png")
    (tmp_path / "cut.jpg").write_bytes(demo.SAMPLE.read_bytes()[:9000])
    (tmp_path / "text.jpg").write_text("hello")
    Image.new("L", (1, 1)).save(tmp_path / "dot.png")
    Image.new("L", (700, 700)).save(tmp_path / "huge.png")
    monkeypatch.setattr(demo, "MOST_PIXELS", 400_000)
    causes = {
        "missing.jpg": "No such file",
        "cut.jpg": "truncated",
        "text.jpg": "not an image",
        "dot.png": "one pixel",
        "huge.png": "400,000 pixels",
    }
    assert main(["demo", *(str(tmp_path / name) for name in [*causes, "good.png"])]) == 2
    printed = capsys.readouterr()
    for line, (name, cause) in zip(printed.err.splitlines(), causes.items(), strict=True):
        assert name in line and cause in line
    assert "NumPy: passed" in printed.out


def test_no_command_lists_the_commands(capsys):
    assert main([]) == 2 and "compile the common kernels" in capsys.readouterr().out


def test_info_reports_features_threads_cache_and_devices(capsys):
    assert main(["info"]) == 0
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert {"Features", "Threads"} <= rows.keys()
    assert " kernels, " in rows["Cache"]
    assert rows["Devices"].startswith("cpu")


def test_warm_leaves_common_ops_nothing_to_compile(capsys):
    from stridewise_kernels.jit import loader

    assert main(["warm"]) == 0
    assert "Compiled" in capsys.readouterr().out
    before = loader.counts.total()
    x = demo.sw.ones((700, 650))
    demo.sw.tanh(x @ x.T + 1.5).sum(axis=1)
    assert loader.counts.total() == before


def test_warm_says_when_it_could_keep_nothing(monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert main(["warm"]) == 1
    assert "STRIDEWISE_CACHE_DIR" in capsys.readouterr().err
