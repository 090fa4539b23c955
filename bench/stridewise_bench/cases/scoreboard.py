"""The six eager families that make the headline score, and einsum, which is scored apart."""

from stridewise_bench.cases.case import (
    case,
    cast,
    copy,
    cumulative_sum,
    einsum,
    in_families,
    matmul,
    reduction,
    take,
)
from stridewise_bench.cases.operand import bf16, f16, f32, f64, i32, indices, mask, positive, u8

K = 1024
M = K * K

_SMALL = [
    case("add", "a + b", f32(64), f32(64)),
    case("times a scalar", "a * 2.5", f32(64)),
    case("exp", "xp.exp(a)", f32(64)),
    reduction("sum", "sum", positive(64)),
    matmul("matmul 8x8", f32, 8, 8, 8),
    case("slice", "a[8:40]", f32(64), reads=0),
    case("permute", "a.permute(2, 0, 1)", f32(4, 4, 4), numpy="a.transpose(2, 0, 1)", reads=0),
]

_ELEMENTWISE = [
    case("add 64K", "a + b", f32(64 * K), f32(64 * K)),
    case("add 1M", "a + b", f32(M), f32(M)),
    case("add 16M", "a + b", f32(16 * M), f32(16 * M)),
    case("exp", "xp.exp(a)", f32(4 * M, low=-5, high=5)),
    case("log", "xp.log(a)", positive(4 * M, high=100)),
    case("tanh", "xp.tanh(a)", f32(4 * M, low=-5, high=5)),
    case("sin", "xp.sin(a)", f32(4 * M, low=-10, high=10)),
    case("pow", "a ** b", positive(4 * M), f32(4 * M, low=-3, high=3)),
    case("where", "xp.where(a, b, c)", mask(4 * M), f32(4 * M), f32(4 * M)),
    case("exp float64", "xp.exp(a)", f64(4 * M, low=-5, high=5)),
    case("multiply float16", "a * b", f16(4 * M), f16(4 * M)),
    cast("uint8 to float32", u8(4 * M), "float32"),
    case("int32 // scalar", "a // 7", i32(4 * M, low=-(2**31), high=2**31)),
]

_BROADCAST = [
    case("row", "a + b", f32(4096, 1024), f32(1024)),
    case("column", "a + b", f32(4096, 1024), f32(4096, 1)),
    case("inner axis of 3", "a + b", f32(4 * M, 3), f32(3)),
    case("NCHW minus channel", "a - b", f32(32, 3, 224, 224), f32(3, 1, 1)),
    case("outer product", "a * b", f32(2048, 1), f32(2048)),
]

_STRIDED = [
    copy("transpose 2000", "a.T", f32(2000, 2000)),
    copy("transpose 4096", "a.T", f32(4096, 4096)),
    copy("NHWC to NCHW", "a.permute(0, 3, 1, 2)", f32(32, 224, 224, 3)),
    copy("NHWC to NCHW uint8", "a.permute(0, 3, 1, 2)", u8(32, 224, 224, 3)),
    case("a + a.T", "a + a.T", f32(2048, 2048), axes="nn"),
    # Skipped rows are never read, but skipped columns share cache lines with the ones that are.
    copy("stepped slice", "a[::2, ::2]", f32(4096, 4096), reads=0.5),
    copy("flipped slice", "a[::-1, ::-1]", f32(2048, 2048), torch="a.flip(0, 1)"),
    copy("head permute", "a.permute(0, 2, 1, 3)", f32(8, 512, 12, 64)),
    case("concat", "xp.concat((a, b), axis=1)", f32(2048, 1024), f32(2048, 1024), torch="xp.cat((a, b), 1)"),
    take("take rows", f32(32 * K, 128), indices(32 * K), reads=0.63),
]

_REDUCE = [
    *(
        reduction(f"{op} {label}", op, positive(4096, 4096), axis)
        for op in ("sum", "var", "max", "argmax")
        for label, axis in (("all", None), ("axis 0", 0), ("axis 1", 1))
    ),
    reduction("sum 4Mx3 axis 0", "sum", positive(4 * M, 3), 0),
    reduction("sum 4Mx3 axis 1", "sum", positive(4 * M, 3), 1),
    reduction("NCHW channel mean", "mean", positive(32, 64, 56, 56), (0, 2, 3)),
    reduction("sum uint8", "sum", u8(4096, 4096)),
    # Small enough that the total fits in float16, even at a GPU's sizes.
    reduction("sum float16", "sum", f16(4096, 4096, low=0, high=0.001)),
    cumulative_sum("cumulative sum axis 0", positive(2048, 2048), 0),
    cumulative_sum("cumulative sum axis 1", positive(2048, 2048), 1),
]

_MATMUL = [
    matmul("256 cubed", f32, 256, 256, 256),
    matmul("1024 cubed", f32, 1024, 1024, 1024),
    matmul("2048 cubed", f32, 2048, 2048, 2048),
    matmul("float64", f64, 1024, 1024, 1024),
    case("transposed", "a.T @ b.T", f32(1024, 1024), f32(1024, 1024), axes="km,nk"),
    matmul("1001x333x777", f32, 1001, 333, 777),
    case("matrix-vector", "a @ b", f32(4096, 4096), f32(4096), axes="mk,k"),
    matmul("tall by 16x16", f32, 100_000, 16, 16),
    matmul("batch of 3x3", f32, 3, 3, 3, batch=100_000),
    matmul("batch of 8x16x8", f32, 8, 16, 8, batch=4096),
    matmul("batch of 128x64x128", f32, 128, 64, 128, batch=96),
    matmul("int32", i32, 512, 512, 512),
    matmul("float16", f16, 512, 512, 512),
    # NumPy multiplies bfloat16 matrices in float32 and leaves the result so.
    case(
        "bfloat16",
        "a @ b",
        bf16(512, 512),
        bf16(512, 512),
        numpy="(a @ b).astype(bfloat16)",
        reference="a @ b",
        axes="mk,kn",
    ),
]

_EINSUM = [
    einsum("batched products", "bij,bjk->bik", f32(96, 128, 64), f32(96, 64, 128)),
    einsum("small batched products", "bij,bkj->bik", f32(4096, 8, 16), f32(4096, 8, 16)),
    einsum("attention scores", "bqhd,bkhd->bhqk", f32(8, 256, 12, 64), f32(8, 256, 12, 64)),
    einsum("row dots", "ij,ij->i", f32(4096, 1024), f32(4096, 1024)),
    einsum("short row dots", "ij,ij->i", f32(M, 3), f32(M, 3)),
    einsum("chain", "ij,jk,kl->il", f32(1024, 512), f32(512, 1024), f32(1024, 64)),
    einsum("small chain", "ij,jk,kl->il", f32(8, 8), f32(8, 8), f32(8, 8)),
    # Each element of the diagonal brings a cache line of 16.
    einsum("trace", "ii->", positive(2048, 2048), reads=16 / 2048),
]

SCOREBOARD = in_families(
    {
        "small": _SMALL,
        "elementwise": _ELEMENTWISE,
        "broadcast": _BROADCAST,
        "strided": _STRIDED,
        "reduce": _REDUCE,
        "matmul": _MATMUL,
        "einsum": _EINSUM,
    }
)
