"""Dtypes, layouts and sizes that the scoreboard leaves out, to show whether its speed is general."""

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
from stridewise_bench.cases.operand import (
    c64,
    c128,
    f16,
    f32,
    f64,
    i8,
    i16,
    i64,
    indices,
    mask,
    positive,
    u8,
)

N = 1_000_000
_INNER_EXTENTS = (2, 5, 16, 100)
_SOFTMAX = "(e := xp.exp(a - a.max({0}, keepdims=True))) / e.sum({0}, keepdims=True)"
_LOGSUMEXP = "xp.log(xp.exp(a - (m := a.max(1))[:, None]).sum(1)) + m"

_ELEMENTWISE = [
    *(case(f"add {n}", "a + b", f32(n), f32(n)) for n in (1000, 10_000, 100_000, 300_000)),
    *(case(f"exp {n}", "xp.exp(a)", f32(n)) for n in (1000, 30_000)),
    *(case(f"add {of().dtype}", "a + b", of(N), of(N)) for of in (f64, i64, i8)),
    *(case(f"multiply {of().dtype}", "a * b", of(N), of(N)) for of in (i64, c64, c128)),
    *(case(op, f"xp.{op}(a)", f32(N)) for op in ("abs", "floor", "cos", "expm1", "atan")),
    *(case(op, f"xp.{op}(a)", positive(N)) for op in ("sqrt", "log1p", "log2")),
    *(case(f"{op} float64", f"xp.{op}(a)", f64(N, low=0.05, high=5)) for op in ("log", "tanh", "sin")),
    case("erf", "xp.erf(a)", f32(N // 4, low=-3, high=3), numpy=None, reference="erf(a)"),
    case("sigmoid", "xp.sigmoid(a)", f32(N, low=-5, high=5), numpy="1 / (1 + xp.exp(-a))"),
    case("rsqrt", "xp.rsqrt(a)", positive(N), numpy="1 / xp.sqrt(a)"),
    case("exp float16", "xp.exp(a)", f16(N)),
    case("abs complex64", "xp.abs(a)", c64(N)),
    case("square by **", "a ** 2", f32(N)),
    case("divide", "a / b", f32(N), positive(N)),
    case("maximum", "xp.maximum(a, b)", f32(N), f32(N)),
    case("clip", "xp.clip(a, -0.5, 0.5)", f32(N)),
    case("int64 % scalar", "a % 13", i64(N)),
    case("less", "a < b", f32(N), f32(N)),
    case("equal int8 scalar", "a == 3", i8(N)),
    case("and bool", "a & b", mask(N), mask(N)),
    case("float32 + float64", "a + b", f32(N), f64(N)),
    case("add in place", "a += b", f32(N), f32(N)),
    case("add in place 10000", "a += b", f32(10_000), f32(10_000)),
    cast("float32 to int32", f32(N, low=-1000, high=1000), "int32"),
    cast("float32 to float16", f32(N), "float16"),
]

_BROADCAST = [
    *(case(f"row of {n}", "a + b", f32(N // n, n), f32(n)) for n in _INNER_EXTENTS),
    *(case(f"column, rows of {n}", "a * b", f32(N // n, n), f32(N // n, 1)) for n in _INNER_EXTENTS),
    case("row 100x100", "a + b", f32(100, 100), f32(100)),
    case("row, Fortran order", "a + b", f32(1000, 1000, fortran=True), f32(1000)),
    case("middle axis float64", "a * b", f64(100, 100, 100), f64(100, 1, 100)),
    case("uint8 pixels", "a + b", u8(600, 800, 3), u8(3)),
    case("outer less", "a < b", f32(1000, 1), f32(1000)),
]

_STRIDED = [
    *(copy(f"transpose {of().dtype}", "a.T", of(1000, 1000)) for of in (f64, f16, i8, c128)),
    copy("transpose 100x100", "a.T", f32(100, 100)),
    copy("transpose rows of 8", "a.T", f32(N // 8, 8)),
    copy("NCHW to NHWC", "a.permute(0, 2, 3, 1)", f32(8, 3, 200, 200)),
    copy("reverse four axes", "a.permute(3, 2, 1, 0)", f32(30, 30, 30, 30)),
    copy("RGB to BGR uint8", "a[..., ::-1]", u8(600, 800, 3), torch="a.flip(-1)"),
    copy("one channel", "a[..., 1]", f32(600, 800, 3)),
    case("Fortran + Fortran", "a + b", f32(1000, 1000, fortran=True), f32(1000, 1000, fortran=True)),
    case("Fortran + C", "a + b", f32(1000, 1000, fortran=True), f32(1000, 1000)),
    case("add stepped", "a[::2] + b[::2]", f32(N), f32(N)),
    case("exp stepped", "xp.exp(a[::3])", f32(N)),
    case("add flipped", "a[::-1] + b", f32(N), f32(N), torch="a.flip(0) + b"),
    case("neighbour difference", "a[:, 1:] - a[:, :-1]", f32(1000, 1000)),
    case("stack on last axis", "xp.stack((a, b), axis=1)", f32(N), f32(N), torch="xp.stack((a, b), 1)"),
]

_INDEXING = [
    case("mask, half true", "a[b]", f32(N), mask(N)),
    case("mask, 1% true", "a[b]", f32(N), mask(N, high=0.01)),
    case("assign through mask", "a[b] = 0.0", f32(N), mask(N)),
    case("nonzero", "xp.nonzero(a)[0]", mask(N), torch="a.nonzero(as_tuple=True)[0]"),
    case("gather", "a[b]", f32(N), indices(N)),
    take("take columns", f32(1000, 1000), indices(1000, axis=1)),
    case("scatter a scalar", "a[b] = 1.0", f32(N), indices(N // 4)),
]

_REDUCE = [
    *(reduction(f"sum {n}", "sum", positive(n)) for n in (1000, 100_000)),
    *(reduction(f"sum {of().dtype}", "sum", of(N, low=0)) for of in (f64, i64, i8, mask, c64)),
    *(reduction(f"sum rows of {n}", "sum", positive(N // n, n), 1) for n in _INNER_EXTENTS),
    reduction("sum down 10 columns", "sum", positive(N // 10, 10), 0),
    reduction("sum middle axis", "sum", positive(100, 100, 100), 1),
    reduction("sum, Fortran order", "sum", positive(1000, 1000, fortran=True), 1),
    case("sum stepped", "a[::2].sum()", positive(N)),
    reduction("std float64", "std", f64(1000, 1000), 0),
    reduction("min", "min", f32(N)),
    reduction("min int16 axis 0", "min", i16(1000, 1000), 0),
    reduction("argmin rows of 10", "argmin", f32(N // 10, 10), 1),
    reduction("any, none true", "any", mask(N, high=0)),
    reduction("all axis 0", "all", mask(1000, 1000, high=0.999), 0),
    cumulative_sum("cumulative sum int64", i64(N), 0),
    *(
        case(name, f"xp.softmax(a, axis={axis})", a, numpy=_SOFTMAX.format(axis), torch=f"a.softmax({axis})")
        for name, a, axis in (
            ("softmax axis 0", f32(1000, 1000), 0),
            ("softmax axis 1", f32(1000, 1000), 1),
            ("softmax rows of 10", f32(N // 10, 10), 1),
        )
    ),
    case("logsumexp", "xp.logsumexp(a, axis=1)", f32(1000, 1000), numpy=_LOGSUMEXP, torch="a.logsumexp(1)"),
]

_MATMUL = [
    *(matmul(f"{n} cubed", f32, n, n, n) for n in (32, 64, 127, 500)),
    matmul("skinny, 4 rows", f32, 4, 1000, 1000),
    matmul("skinny, 4 columns", f32, 1000, 1000, 4),
    matmul("tall by 3x3", f32, 300_000, 3, 3),
    matmul("deep K", f32, 32, 30_000, 32),
    matmul("shallow K", f32, 1000, 8, 1000),
    case("a.T @ b", "a.T @ b", f32(500, 500), f32(500, 500), axes="km,kn"),
    case("a @ b.T", "a @ b.T", f32(500, 500), f32(500, 500), axes="mk,nk"),
    case("vector-matrix", "a @ b", f32(1000), f32(1000, 1000), axes="k,kn"),
    case("dot", "a @ b", positive(N), positive(N), axes="k,k"),
    case("batch by one matrix", "a @ b", f32(32, 100, 64), f32(64, 64), axes="bmk,kn"),
    matmul("batch of 4x4 float64", f64, 4, 4, 4, batch=20_000),
    *(matmul(f"{of().dtype} 200 cubed", of, 200, 200, 200) for of in (f64, i64, i8, c64)),
]

_EINSUM = [
    einsum("float64 products", "bij,bjk->bik", f64(32, 100, 60), f64(32, 60, 90)),
    einsum("attention values", "bhqk,bkhd->bqhd", f32(4, 8, 200, 200), f32(4, 200, 8, 64)),
    einsum("batched matrix-vector", "bij,bj->bi", f32(500, 60, 70), f32(500, 70)),
    einsum("rotated points", "nij,nj->ni", f32(100_000, 3, 3), f32(100_000, 3)),
    einsum("channel mix", "nchw,oc->nohw", f32(8, 64, 56, 56), f32(96, 64)),
    einsum("two summed axes", "aibj,jcid->abcd", f32(20, 24, 22, 26), f32(26, 18, 24, 28)),
    einsum("many short axes", "abcdefgh,bdxfyh->aycexg", f32(*[4] * 8), f32(*[4] * 6)),
    einsum("column dots", "ij,ij->j", f32(2000, 1000), f32(2000, 1000)),
    einsum("dot", "i,i->", positive(1_000_000), positive(1_000_000)),
    einsum("trace of a product", "ij,ji->", positive(2048, 2048), positive(2048, 2048)),
    einsum("diagonal of a product", "ij,ji->i", f32(1500, 1000), f32(1000, 1500)),
    einsum("bilinear forms", "bi,ij,bj->b", f32(4000, 128), f32(128, 128), f32(4000, 128)),
    einsum("outer products", "bi,bj->bij", f32(1000, 40), f32(1000, 50)),
    einsum("summed first", "ijx,jk->ik", f32(200, 200, 50), f32(200, 200)),
    einsum("batched traces", "bii->b", positive(10_000, 16, 16)),
]

WIDE = in_families(
    {
        "elementwise": _ELEMENTWISE,
        "broadcast": _BROADCAST,
        "strided": _STRIDED,
        "indexing": _INDEXING,
        "reduce": _REDUCE,
        "matmul": _MATMUL,
        "einsum": _EINSUM,
    }
)
