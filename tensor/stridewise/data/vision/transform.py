"""What all transforms share, and `Compose`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from stridewise.data.checks import keeps
from stridewise.data.vision.picture import Picture


def finished(value: Any) -> Any:
    return value.finished() if isinstance(value, Picture) else value


class Transform:
    """Takes a Pillow image, a (C, H, W) tensor or an (H, W, C) array, and gives a new one of the same kind.

    Any further arguments are masks. They get the same geometry, and a tuple is returned.
    """

    def __call__(self, image: Any, *masks: Any) -> Any:
        values = self.defer([image, *masks])
        return tuple(map(finished, values)) if masks else finished(values[0])

    def defer(self, values: list[Any]) -> list[Any]:
        """The same for an image and its masks, but any of them may be, and may come back as, a `Picture`."""
        name = type(self).__name__
        pictures = [x if isinstance(x, Picture) else Picture(x, name, i > 0) for i, x in enumerate(values)]
        for mask in pictures[1:]:
            if mask.size != pictures[0].size:
                raise ValueError(
                    f"{name}: the image's size is {pictures[0].size}, but its mask's is {mask.size}"
                )
        self.apply(pictures)
        return pictures

    def apply(self, pictures: list[Picture]) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(options)})"


def defers(transform: Any) -> bool:
    return keeps(transform, Transform, "__call__")


class Compose(Transform):
    """Applies transforms, or any functions, in turn. Neighbouring transforms of ours run as one pass."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = list(transforms)
        for step in self.transforms:
            if isinstance(step, type) and issubclass(step, Transform):
                raise TypeError(f"Compose: {step.__name__} is a class; write {step.__name__}(...)")
            if not callable(step):
                raise TypeError(f"Compose: {step!r} is not a transform or a function")

    def defer(self, values: list[Any]) -> list[Any]:
        for step in self.transforms:
            if defers(step):
                values = step.defer(values)  # type: ignore[attr-defined]
                continue
            result = step(*map(finished, values))
            if len(values) > 1 and not (isinstance(result, tuple | list) and len(result) == len(values)):
                raise TypeError(f"Compose: {step!r} was given an image and masks, and must return them all")
            values = list(result) if len(values) > 1 else [result]
        return values


def is_built_in(transform: Any) -> bool:
    """Whether the repr says all that the transform does."""
    if not type(transform).__module__.startswith(f"{__package__}."):
        return False
    return all(map(is_built_in, getattr(transform, "transforms", ())))
