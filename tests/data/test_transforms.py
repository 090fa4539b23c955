import numpy as np
import pytest
from PIL import Image, ImageEnhance

import stridewise as sw
from stridewise.data import vision
from stridewise.data.vision import (
    CenterCrop,
    ColorJitter,
    Compose,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    ToTensor,
)
from support.images import hwc, noise, photo

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("mode", "as_array"), [("RGB", False), ("RGB", True), ("L", False)])
def test_resizing_gives_pillows_values(interpolation, mode, as_array):
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows, columns, height, width = (int(n) for n in np.exp(rng.uniform(0, 4.5, 4)))
        image = Image.fromarray(noise(rows, columns, 3)).convert(mode)
        # In one call, Pillow may take the rows first and so round differently.
        kind = Image.Resampling[interpolation.upper()]
        expected = image.resize((width, rows), kind).resize((width, height), kind)
        got = Resize((height, width), interpolation)(np.asarray(image) if as_array else image)
        np.testing.assert_array_equal(got, expected, strict=True, err_msg=f"{image.size} to {expected.size}")


@pytest.mark.parametrize(("setting", "value"), [("block_size", 4096), ("alignment", 128)])
def test_pixels_are_found_however_pillow_lays_them_out(setting, value):
    expected, before = Resize(20)(np.asarray(photo(97, 64))), getattr(Image.core, f"get_{setting}")()
    getattr(Image.core, f"set_{setting}")(value)
    try:
        np.testing.assert_array_equal(Resize(20)(photo(97, 64)), expected)
    finally:
        getattr(Image.core, f"set_{setting}")(before)


def test_other_depths_and_filters_resize_too():
    image = photo().convert("L")
    np.testing.assert_array_equal(Resize((20, 31), "lanczos")(image), image.resize((31, 20), Image.LANCZOS))
    expected = np.asarray(image.convert("F").resize((31, 20), Image.BILINEAR))
    deep = Resize((20, 31))(np.asarray(image).astype(np.uint16) * 257)
    assert deep.dtype == np.uint16
    np.testing.assert_allclose(deep / 257, expected, atol=0.01)
    np.testing.assert_allclose(Compose([ToTensor(), Resize((20, 31))])(image)[0], expected / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "size"),
    [(Resize(32), (48, 32)), (Resize(32, max_size=36), (36, 24)), (Resize([5, 7]), (7, 5))],
)
def test_resize_keeps_the_shape_unless_given_both_sides(transform, size):
    assert transform(photo(96, 64)).size == size
    assert Resize(32)(photo(64, 97)).size == (32, 48)


def test_the_usual_pipeline_equals_its_steps_in_pillow_and_numpy():
    steps = [Resize(40), CenterCrop(33), RandomHorizontalFlip(1), ToTensor(), Normalize(MEAN, STD)]
    image = photo(97, 64)
    pixels = np.asarray(image.resize((60, 40), Image.BILINEAR))[4:37, 14:47][:, ::-1]
    expected = (pixels / np.float32(255) - MEAN) / STD
    for given in (image, np.asarray(image), sw.asarray(np.asarray(image)).permute(2, 0, 1)):
        result = Compose(steps)(given)
        assert result.is_contiguous()
        np.testing.assert_array_equal(hwc(result), expected, strict=True)


def test_fusing_any_chain_changes_nothing():
    choices = [
        Resize(50),
        Resize((37, 61), "bicubic"),
        Resize(44, "nearest"),
        CenterCrop((30, 70)),
        RandomHorizontalFlip(1),
        RandomCrop(28, 3, pad_if_needed=True, fill=1),
        RandomResizedCrop(35),
        ToTensor(),
    ]
    rng = np.random.default_rng(1)
    for seed in range(150):
        steps = [choices[i] for i in rng.integers(len(choices), size=4)]
        given = expected = Image.fromarray(noise(45, 58, 3)), noise(45, 58, seed=1)
        sw.random.seed(seed)
        for step in steps:
            expected = step(*expected)
        sw.random.seed(seed)
        for got, right in zip(Compose(steps)(*given), expected, strict=True):
            assert type(got) is type(right)
            np.testing.assert_allclose(
                np.asarray(got), np.asarray(right), atol=1e-6, err_msg=str(steps), strict=True
            )


def test_an_image_and_its_mask_get_the_same_geometry():
    ids = (noise(8, 10) % 3 * 7).repeat(12, 0).repeat(12, 1)
    transform = Compose(
        [RandomResizedCrop(64), RandomCrop(48), RandomHorizontalFlip(), ToTensor(), Normalize(0, 1 / 255)]
    )
    sw.random.seed(0)
    seen = set()
    for _ in range(10):
        image, mask = transform(Image.fromarray(ids), Image.fromarray(ids).convert("P"))
        assert (mask.dtype, mask.shape) == (sw.int64, (48, 48)) and set(mask.numpy().ravel()) <= {0, 7, 14}
        assert (abs(image[0].numpy() - mask.numpy()) < 3.5).mean() > 0.9
        seen.add(mask.numpy().tobytes())
    assert len(seen) == 10


def test_crops_pad_and_reach_every_place():
    assert CenterCrop((1, 5))(np.ones((3, 2), np.uint8)).tolist() == [[0, 1, 1, 0, 0]]
    sw.random.seed(0)
    assert {RandomCrop(1)(np.arange(6).reshape(2, 3)).item() for _ in range(99)} == set(range(6))
    image, mask = RandomCrop((1, 3), (2, 0, 0, 0), fill=9, mask_fill=255)(*[np.ones((1, 1), np.uint8)] * 2)
    assert (image.tolist(), mask.tolist()) == ([[9, 9, 1]], [[255, 255, 1]])


def test_a_random_resized_crop_keeps_to_its_scale_and_ratio():
    sw.random.seed(0)
    crop = RandomResizedCrop(8, scale=(0.2, 0.4), ratio=(1, 2))
    top, left, height, width = np.array([crop._draw_part(300, 400) for _ in range(300)]).T
    assert min(*top, *left) >= 0 and max(top + height) <= 300 and max(left + width) <= 400
    share, ratio = height * width / 120_000, width / height
    np.testing.assert_allclose([min(share), max(share), min(ratio), max(ratio)], [0.2, 0.4, 1, 2], rtol=0.03)
    assert crop._draw_part(10, 1000) == (0, 490, 10, 20)


def test_color_jitter_changes_colours_alone():
    image, mask = photo().convert("RGBA"), noise(64, 96)
    darker, same = ColorJitter(brightness=(0.5, 0.5))(image, mask)
    np.testing.assert_array_equal(darker, ImageEnhance.Brightness(image).enhance(0.5))
    np.testing.assert_array_equal(same, mask)
    np.testing.assert_array_equal(ColorJitter()(image), image)
    assert ColorJitter(hue=(1 / 3, 1 / 3))(Image.new("RGB", (1, 1), "red")).getpixel((0, 0)) == (0, 255, 0)


def test_functions_in_a_chain_get_real_images():
    seen = []
    Compose([Resize(8), lambda x: seen.append(x) or x, ToTensor(), seen.append])(photo())
    assert isinstance(seen[0], Image.Image) and isinstance(seen[1], sw.Tensor)


def test_a_result_never_shares_its_inputs_memory():
    pixels = np.ones((4, 4, 1), np.float32)
    for transform in (CenterCrop(2), RandomHorizontalFlip(1), ToTensor(), Resize(4)):
        assert not np.shares_memory(np.asarray(transform(pixels)), pixels)


def test_normalize_takes_a_batch_on_any_device(device):
    batch = noise(2, 3, 4, 5).astype(np.float32)
    result = Normalize(MEAN, STD)(sw.asarray(batch, device=device)).cpu()
    np.testing.assert_allclose(result, (batch - MEAN[:, None, None]) / STD[:, None, None], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Resize(0), "at least 1"),
        (lambda: Resize(8, "cubic"), "choose from"),
        (lambda: Resize(8)("cat.jpg"), "read_image"),
        (lambda: Resize(8)(sw.zeros((2, 3, 4, 4))), "one image"),
        (lambda: Resize(8)(photo(), noise(5, 5)), "its mask's"),
        (lambda: RandomCrop(99)(photo()), "pad_if_needed"),
        (lambda: ToTensor()(np.zeros((2, 2), np.int32)), "no known range"),
        (lambda: Normalize(0, 0), "zero"),
        (lambda: Normalize(0, 1)(photo()), "ToTensor"),
        (lambda: Compose([ToTensor(), Normalize(MEAN, STD)])(noise(4, 4)), "1 channels"),
        (lambda: Compose([ToTensor(), ColorJitter(0.1)])(photo()), "before ToTensor"),
        (lambda: Compose([ToTensor]), "is a class"),
        (lambda: ColorJitter(hue=0.6), "hue"),
        (lambda: ColorJitter(-0.1), "brightness"),
        (lambda: vision.SlidingWindow(9, 4, 4), "less than"),
        (lambda: vision.SlidingWindow(8, 4).stitch(sw.zeros((3, 4, 4))), "4 tiles, but got 3"),
        (lambda: vision.SlidingWindow(8, 4).stitch(sw.zeros((5, 4, 4))), "got more"),
        (lambda: vision.SlidingWindow(8, 4).stitch(sw.zeros((4, 3, 4))), "tile 0"),
    ],
)
def test_bad_requests_say_what_to_do(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("size", "overlap"), [(8, 0), ((7, 30), 3), (12, 9)])
def test_stitching_tiles_gives_the_image_back(size, overlap, dtype, device):
    image = noise(2, 17, 21).astype(dtype)
    window = vision.SlidingWindow((17, 21), size, overlap)
    tiles = window.split(sw.asarray(image, device=device))
    assert tiles.shape == (len(window), 2, *window.size)
    np.testing.assert_allclose(window.stitch(tiles).cpu().numpy(), image, rtol=1e-6, strict=True)


def test_floats_are_blended_across_a_seam_and_ids_are_not():
    window = vision.SlidingWindow((1, 6), (1, 4), (0, 2))
    tiles = np.array([0, 3]).repeat(4).reshape(2, 1, 4)
    assert window.stitch(tiles).tolist() == [[0, 0, 0, 3, 3, 3]]
    np.testing.assert_allclose(window.stitch(tiles * 1.0), [[0, 0, 1, 2, 3, 3]])


@pytest.mark.parametrize("colours", ["RGB", "RGBA", "transparent index"])
@pytest.mark.parametrize(
    "step",
    [
        Resize(5),
        CenterCrop(20),
        RandomCrop(6, 2),
        RandomResizedCrop(7, antialias=True),
        RandomHorizontalFlip(1),
    ],
    ids=repr,
)
def test_a_palette_image_keeps_its_indices_until_its_colours_are_needed(step, colours):
    ids, table = noise(9, 12) % 3, noise(3, 4 if colours == "RGBA" else 3)
    (image := Image.fromarray(ids)).putpalette(table.tobytes(), "RGBA" if colours == "RGBA" else "RGB")
    if colours == "transparent index":
        image.info["transparency"], table = 0, np.column_stack([table, [0, 255, 255]])

    def seeded(transform, *images):
        sw.random.seed(0)
        return transform(*images)

    moved, expected = seeded(step, image), seeded(step, ids, ids)[1]
    assert moved.mode == "P" and np.array_equal(moved, expected)
    for last in (ToTensor(), Compose([ColorJitter(), ToTensor()])):
        for found in (seeded(Compose([step, last]), image), last(moved)):
            np.testing.assert_allclose(hwc(found), table[expected] / 255, atol=1e-6)


def test_a_size_may_be_an_array():
    assert Compose([Resize(np.array([4, 6])), RandomCrop(np.int64(6), np.array([0, 1]))])(photo()).size == (
        6,
        6,
    )
