"""Reduces a photo to 16 colours by k-means. It is a NumPy program, but for the import.

python examples/kmeans.py [PHOTO [RESULT]]    # by default the demo's photo, and quantised.png
"""

import sys
import time
from importlib.resources import files

import numpy
from PIL import Image

import stridewise as np

PHOTO = files("stridewise") / "cli" / "rocket.jpg"


def quantise(image, colours=16, rounds=20):
    pixels = np.array(image.convert("RGB"), dtype=np.float32).reshape(-1, 3)
    centres = pixels[np.random.default_rng(0).choice(len(pixels), colours)]
    for _ in range(rounds):
        distances = np.sum((pixels[:, np.newaxis] - centres) ** 2, axis=2)
        labels = np.argmin(distances, axis=1)
        for k in range(colours):
            members = pixels[labels == k]
            if len(members):
                centres[k] = members.mean(axis=0)
    palette = np.round(centres).astype(np.uint8)
    return Image.fromarray(palette[labels].reshape(image.height, image.width, 3))


def main(photo=PHOTO, result="quantised.png"):
    global np
    ours, pictures = np, []
    with Image.open(photo) as image:
        for np in (numpy, ours, ours):  # our first run also loads or compiles the kernels
            start = time.perf_counter()
            pictures.append(quantise(image))
            print(f"{np.__name__:10} {time.perf_counter() - start:6.3f} s")
    pictures[-1].save(result)
    return pictures


if __name__ == "__main__":
    main(*sys.argv[1:])
