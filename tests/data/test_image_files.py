import numpy as np
import pytest
from PIL import Image, ImageOps

import stridewise as sw
from stridewise.data.vision import ImageError, ToTensor, read_image, write_image
from support.images import encoded, hwc, noise, photo


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP"), ("RGB", "PPM")]
)
def test_other_modes_read_as_the_same_rgb(mode, kind):
    np.testing.assert_array_equal(hwc(read_image(encoded(photo().convert(mode), kind))), photo(), strict=True)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P"])
def test_grey_and_palette_images_become_rgb(mode):
    image = photo().convert(mode)
    np.testing.assert_array_equal(hwc(read_image(encoded(image))), image.convert("RGB"))


def test_a_transparent_palette_reads_without_a_warning(recwarn):
    image = photo().quantize(4)
    data = encoded(image, transparency=bytes([0, 100, 200, 255]))
    np.testing.assert_array_equal(hwc(read_image(data)), image.convert("RGB"))
    assert set(read_image(data, "rgba")[3].numpy().ravel()) == {0, 100, 200, 255}
    assert not recwarn


def test_a_cmyk_jpeg_gives_the_right_rgb():
    data = encoded(Image.new("RGB", (16, 16), (200, 30, 90)).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(read_image(data)[:, 8, 8].tolist(), [200, 30, 90], atol=2)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<i4")]
)
def test_sixteen_bit_grey_is_scaled_not_clipped(kind, dtype):
    grey = noise(9, 7)
    data = encoded(Image.fromarray((grey.astype(int) * 257).astype(dtype)), kind)
    np.testing.assert_array_equal(hwc(read_image(data)), np.dstack([grey] * 3), strict=True)
    deep = read_image(data, "unchanged")
    assert (deep.dtype, deep.shape) == (sw.uint16, (1, 9, 7))
    np.testing.assert_allclose(ToTensor()(deep)[0], grey / 255, rtol=1e-6)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_read_upright(kind, orientation, tmp_path):
    (path := tmp_path / "turned").write_bytes(encoded(photo(), kind, orientation))
    with open(path, "rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert expected.size == ((64, 96) if orientation > 4 else (96, 64))
    np.testing.assert_array_equal(hwc(read_image(path)), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_damaged_metadata_does_not_cost_the_photo(kind):
    assert read_image(encoded(photo(), kind, exif=b"Exif\0\0not a TIFF header")).shape == (3, 64, 96)


def test_a_mask_gives_class_ids_not_colours():
    ids = noise(6, 5) % 3
    image = Image.fromarray(ids)
    image.putpalette([9, 9, 9, 128, 0, 0, 0, 128, 0])
    for stored in (image, Image.fromarray(ids), Image.fromarray(ids).convert("RGB")):
        np.testing.assert_array_equal(read_image(encoded(stored), "mask").numpy(), ids, strict=True)
    np.testing.assert_array_equal(read_image(encoded(Image.fromarray(ids > 0)), "mask"), ids > 0)
    with pytest.raises(ImageError, match="colours, not class ids"):
        read_image(encoded(image.convert("RGB")), "mask")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(photo(), "JPEG")[:900], "truncated"),
        (encoded(photo())[:900], "truncated"),
        (encoded(photo(), "EPS"), "PostScript"),
        (encoded(photo().convert("F"), "TIFF"), "no known range"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_cause(data, cause, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(ImageError, match=f"bad.jpg.*{cause}"):
        read_image(tmp_path / "bad.jpg")


def test_written_images_read_back(tmp_path, device):
    pixels, path = noise(3, 8, 9), tmp_path / "a.PNG"
    for image in (sw.asarray(pixels, device=device), sw.asarray(pixels / 255), pixels.transpose(1, 2, 0)):
        write_image(image, path)
        np.testing.assert_array_equal(read_image(path), pixels)
    write_image(ids := sw.asarray([[0, 300], [7, 65535]]), path)
    assert read_image(path, "mask").tolist() == ids.tolist()


@pytest.mark.parametrize(
    ("image", "name", "message"),
    [
        (np.zeros((3, 8, 9)), "a.png", "9 channels"),
        (np.full((2, 2), np.nan), "a.png", "NaN"),
        (np.full((2, 2), -1), "a.png", "from -1"),
        (np.zeros((2, 2), np.uint16), "a.webp", "16-bit"),
        (np.zeros((2, 2)), "a.txt", "suffix"),
        (np.zeros((2, 2, 4)), "a.jpg", "RGBA"),
    ],
)
def test_a_failed_write_leaves_the_old_file(image, name, message, tmp_path):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises((ValueError, OSError), match=message):
        write_image(image, tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
