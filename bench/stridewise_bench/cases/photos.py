"""A folder of JPEGs to load, and torchvision's two usual pipelines as the calls that it would make."""

import math
import random
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stridewise.cli.demo import SAMPLE

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RESIZED, SIDE = 256, 224
# The sample is mostly sky, and would decode too fast. Grain brings it to a photo's 2 to 3 bits a pixel.
_GRAIN, _QUALITY = 9, 90


def write_photos(root: Path, labels: list[int], height: int, width: int) -> list[Path]:
    """One for each label, in the order of the list. Every fourth is a portrait."""
    rng, paths = np.random.default_rng(0), []
    with Image.open(SAMPLE) as sample:
        scene = np.asarray(sample.resize((width, height)), np.int16)
    scene = (scene + rng.integers(-_GRAIN, _GRAIN + 1, (height, width, 1))).clip(0, 255).astype(np.uint8)
    for i, label in enumerate(labels):
        pixels = np.roll(scene, 37 * i, axis=1)
        paths.append(root / f"{label:03}" / f"{i:06}.jpg")
        paths[-1].parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.swapaxes(0, 1) if i % 4 == 3 else pixels).save(paths[-1], quality=_QUALITY)
    return paths


def opened(path: Path) -> Image.Image:
    with open(path, "rb") as file:
        return Image.open(file).convert("RGB")


def for_evaluation(image: Image.Image) -> Image.Image:
    """`Resize(256)` and `CenterCrop(224)`."""
    width, height = (RESIZED * side // min(image.size) for side in image.size)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    return image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + SIDE, top + SIDE))


def for_training(image: Image.Image) -> Image.Image:
    """`RandomResizedCrop(224)` and `RandomHorizontalFlip()`, drawn by the quicker `random`."""
    for _ in range(10):
        area, ratio = math.prod(image.size) * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if width <= image.width and height <= image.height:
            left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
            image = image.crop((left, top, left + width, top + height))
            break
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image


class TorchPhotos:
    """It can be pickled, for systems that spawn their workers."""

    def __init__(self, paths: list[Path], labels: list[int], is_training: bool) -> None:
        self.paths, self.labels, self.prepare = paths, labels, for_training if is_training else for_evaluation

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch

        pixels = torch.from_numpy(np.array(self.prepare(opened(self.paths[index]))))
        planes = pixels.permute(2, 0, 1).contiguous().to(torch.float32).div(255)
        mean, std = (torch.as_tensor(values).view(-1, 1, 1) for values in (MEAN, STD))
        return planes.clone().sub_(mean).div_(std), self.labels[index]
