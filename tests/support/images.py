"""Small pictures, and folders of them."""

import io

import numpy as np
from PIL import Image

from stridewise.cli.demo import SAMPLE


def photo(width=96, height=64):
    with Image.open(SAMPLE) as sample:
        return sample.resize((width, height))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encoded(image, kind="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def hwc(tensor):
    return tensor.cpu().numpy().transpose(1, 2, 0)


def make_folder(root, count=10, classes=("cat", "dog"), size=(40, 30)):
    """JPEGs of different noise, whose names sort in the order of the list that is returned."""
    paths = [root / classes[i * len(classes) // count] / f"{i:03}.jpg" for i in range(count)]
    for i, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(size[1], size[0], 3, seed=i)).save(path)
    return paths
