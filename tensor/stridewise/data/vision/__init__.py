"""Reading, writing, transforming and tiling images, under torchvision's names."""

from stridewise.data.vision.colour import ColorJitter, Normalize, ToTensor
from stridewise.data.vision.decoding import ImageError
from stridewise.data.vision.files import read_image, write_image
from stridewise.data.vision.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from stridewise.data.vision.tiling import SlidingWindow
from stridewise.data.vision.transform import Compose

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ImageError",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "SlidingWindow",
    "ToTensor",
    "read_image",
    "write_image",
]
