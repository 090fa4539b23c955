"""Datasets of labelled image files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from stridewise.data.datasets import Dataset
from stridewise.data.label_files import read_labels
from stridewise.data.vision.decoding import Encoded, check_mode
from stridewise.data.vision.picture import Picture
from stridewise.data.vision.transform import defers, finished

Function = Callable[[Any], Any] | None

# HEIC needs a plug-in for Pillow. Without one such a photo is a fault, which is better than a silent gap.
_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|png|bmp|gif|tiff?|webp|avif|hei[cf]|p[pgb]m)$", re.IGNORECASE
)
# What editors, archivers and file servers leave behind, beside names that start with a dot.
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class ImageFiles(Dataset[tuple[Any, Any]]):
    """`samples` lists (path, label). A transform gets a Pillow image, upright and in `mode`."""

    samples: list[tuple[str, Any]]

    def __init__(
        self, transform: Function, target_transform: Function, mode: str, reduced_decode: bool
    ) -> None:
        for step in (transform, target_transform):
            if step is not None and not callable(step):
                raise TypeError(
                    f"{type(self).__name__}: a transform must be callable, but is {step!r}; "
                    "join several with Compose([...])"
                )
        self.transform, self.target_transform = transform, target_transform
        self.mode, self.reduced_decode = check_mode(mode, type(self).__name__), reduced_decode

    @cached_property
    def targets(self) -> list[Any]:
        return [label for _, label in self.samples]

    def _pending(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        file, transform = Encoded(path, self.mode), self.transform
        if defers(transform):
            picture = Picture(file, type(self).__name__, self.mode == "mask", self.reduced_decode)
            (image,) = transform.defer([picture])  # type: ignore[union-attr]
        else:
            image = transform(file.decode()) if transform else file.decode()
        return image, self.target_transform(label) if self.target_transform else label

    def deferred(self, index: int) -> tuple[Any, Any]:
        """The sample, but its image may be a `Deferred`."""
        image, label = self._pending(index)
        return image.resolved() if isinstance(image, Picture) else image, label

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = self._pending(index)
        return finished(image), label

    def __len__(self) -> int:
        return len(self.samples)

    def path_of(self, index: int) -> str:
        return self.samples[index][0]


def _listed(classes: Sequence[str], op: str) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        raise TypeError(f"{op}: classes is a list of names, not {classes!r}; for a file, pass its lines")
    if isinstance(classes, set | frozenset):
        raise TypeError(f"{op}: a set of classes would be numbered anew in each run; pass sorted(classes)")
    names = list(classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{op}: classes= lists {repeated[0]!r} twice")
    return names


def _entries(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def _files_under(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Links are followed, but not back to a folder that the walk is already inside."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in _entries(folder):
            yield from _files_under(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


class ImageFolder(ImageFiles):
    """(image, label) for each image under `root/<class>/`. Labels number the sorted `classes`.

    With `reduced_decode`, a JPEG that the transform would shrink to half or less is decoded smaller.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Function = None,
        target_transform: Function = None,
        *,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        reduced_decode: bool = True,
    ) -> None:
        super().__init__(transform, target_transform, mode, reduced_decode)
        self.root = Path(root).expanduser().absolute()
        folders = [entry for entry in _entries(self.root) if entry.is_dir()]
        if not folders:
            raise FileNotFoundError(
                f"ImageFolder: {self.root} has no subfolders; put each class's images in one named after it"
            )
        self.classes = (
            [folder.name for folder in folders] if classes is None else _listed(classes, "ImageFolder")
        )
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        is_image = is_valid_file or _IMAGE_NAME.search
        self.samples = []
        for folder in folders:
            paths = list(filter(is_image, _files_under(folder.path, (os.path.realpath(self.root),))))
            if paths and folder.name not in self.class_to_idx:
                raise ValueError(f"ImageFolder: {folder.path} holds images, but is not one of the classes")
            if not paths and classes is None and not allow_empty:
                raise FileNotFoundError(
                    f"ImageFolder: {folder.path} holds no images, and would shift the labels after it; "
                    "remove it, list the classes=, or pass allow_empty=True to count it as a class"
                )
            self.samples += [(path, self.class_to_idx[folder.name]) for path in paths]


class CSVImageDataset(ImageFiles):
    """(image, label) for each row of a file with `path` and `label` columns. Paths start from its folder.

    Whole numbers are kept as labels, and names are numbered by the sorted `classes`, or by those given. For
    other labels pass `labels="float"`, with `decimal=","` if that is their mark, or `labels="name"`.
    """

    def __init__(
        self,
        csv_path: str | os.PathLike[str],
        transform: Function = None,
        target_transform: Function = None,
        *,
        path_column: str = "path",
        label_column: str = "label",
        classes: Sequence[str] | None = None,
        labels: str = "auto",
        decimal: str = ".",
        encoding: str = "utf-8-sig",
        root: str | os.PathLike[str] | None = None,
        mode: str = "rgb",
        reduced_decode: bool = True,
    ) -> None:
        super().__init__(transform, target_transform, mode, reduced_decode)
        file = Path(csv_path).expanduser()
        self.root = (file.parent if root is None else Path(root).expanduser()).absolute()
        classes = None if classes is None else _listed(classes, "CSVImageDataset")
        paths, values, self.classes = read_labels(
            file, (path_column, label_column), encoding, labels, classes, decimal
        )
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples = [
            (os.path.join(self.root, path), value) for path, value in zip(paths, values, strict=True)
        ]
