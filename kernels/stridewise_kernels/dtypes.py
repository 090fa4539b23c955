"""Element types as kernels see them: a name, a kind and a size."""

from __future__ import annotations


class DType:
    """One object per type, so that identity is equality. `kind` is one of "b", "i", "u", "f" and "c"."""

    __slots__ = ("kind", "name", "size")

    def __init__(self, name: str, kind: str, size: int) -> None:
        self.name, self.kind, self.size = name, kind, size
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.size == 2

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer or bool type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @property
    def real(self) -> DType:
        """The type of one part of a complex number; any other type is its own."""
        return BY_NAME[f"float{self.bits // 2}"] if self.kind == "c" else self

    @property
    def arithmetic(self) -> DType:
        """The type that values are computed in: half types are for storage only."""
        return float32 if self.is_half else self


BY_NAME: dict[str, DType] = {}

bool_ = DType("bool", "b", 1)
int8, int16, int32, int64 = (DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
float16, float32, float64 = (DType(f"float{8 * size}", "f", size) for size in (2, 4, 8))
bfloat16 = DType("bfloat16", "f", 2)
complex64, complex128 = (DType(f"complex{8 * size}", "c", size) for size in (8, 16))


def signed(size: int) -> DType:
    return BY_NAME[f"int{8 * size}"]


def unsigned(size: int) -> DType:
    return BY_NAME[f"uint{8 * size}"]


def raw(dtype: DType) -> DType:
    """The type that moves `dtype`'s bytes unchanged, so that one copy kernel serves each size."""
    return dtype if dtype is complex128 else unsigned(dtype.size)
