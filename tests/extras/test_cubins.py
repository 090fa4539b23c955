"""Every family of GPU kernel assembles for sm_80 and sm_90, into the code that it was meant to be."""

import re
from functools import cache

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.cuda import cubins
from stridewise_kernels.jit import loader
from support.gpu import blank, recording
from support.workloads import WORKLOADS, launches_of

pytest.importorskip("numba_cuda")

from stridewise_kernels.cuda import toolchain

CAPABILITIES = [(8, 0), (9, 0)]
WIDE_LOAD, WIDE_STORE = (rf"{op}\.global\.(v4\.[ufb]32|v2\.[ufb]64)" for op in ("ld", "st"))

compiled = cache(toolchain.compile_to_ptx)


def ptx_of(name, capability=(9, 0)):
    return "".join(compiled(launch.source, capability)[0] for launch in launches_of(name))


def float64_instructions(ptx):
    return re.findall(r"^\s*(?:@\S+\s+)?([a-z]\S*\.f64\S*)", ptx, re.MULTILINE)


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.parametrize("name", WORKLOADS)
def test_kernels_assemble_without_stack_and_take_what_their_launch_packs(name, capability):
    for source, _, parameters in launches_of(name):
        ptx, shared_bytes = compiled(source, capability)
        assembly = toolchain.assemble(ptx, capability)
        assert assembly.cubin.startswith(b"\x7fELF") and source.name.encode() in assembly.cubin
        assert (assembly.stack_bytes, assembly.spilled_bytes) == (0, 0)
        assert assembly.registers * source.threads <= 1 << 16 and shared_bytes <= 99 << 10
        (declared,) = re.findall(rf"\.entry {source.name}\((.*?)\)", ptx, re.DOTALL)
        assert re.findall(r"\.param (\S+)", declared) == [".u64"] * (len(parameters) // 8)
        assert ".version 9.0" in ptx and f".maxntid {source.threads}, 1, 1" in ptx
        assert not re.search(r"\bcall\b|\b(div|rem)\.[su](32|64)|\b(atom|red)\.\S*f(16|32|64)", ptx)


@pytest.mark.parametrize("capability", [(10, 0), (12, 0)], ids=str)
@pytest.mark.parametrize("name", ["sum None", "scatter", "matmul small tiles float16"])
def test_kernels_also_assemble_for_blackwell(name, capability):
    for launch in launches_of(name):
        assembly = toolchain.assemble(compiled(launch.source, capability)[0], capability)
        assert assembly.cubin.startswith(b"\x7fELF") and not assembly.spilled_bytes


@pytest.mark.parametrize(
    "name",
    [
        *("add", "add float16", "exp", "pow", "uint8 to float32", "row", "short rows", "add a transpose"),
        *("max None", "max 0", "argmax 1", "softmax along", "softmax across", "gather rows"),
        *("matmul float32", "matmul odd", "matmul batched", "matmul float16", "matmul tf32"),
    ],
)
def test_float32_kernels_hold_no_float64(name):
    assert float64_instructions(ptx_of(name)) == []


def test_float64_is_only_in_a_python_scalar_and_in_the_total_of_a_sum():
    assert set(float64_instructions(ptx_of("times a scalar"))) <= {"cvt.rn.f32.f64", "ld.param.f64"}
    ptx = compiled(launches_of("sum None")[0].source, (9, 0))[0]
    # One conversion in each of the three loops, though the first of them takes 16 values at a time.
    assert ptx.count("cvt.f64.f32") == 3 and ptx.count("add.f32") >= 15


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        *[
            (name, [WIDE_LOAD, WIDE_STORE])
            for name in (
                *("add", "add float16", "add complex128", "exp", "row", "column", "short rows", "flipped"),
                *("head permute", "concat", "gather rows", "cumsum along", "softmax along", "matmul batched"),
                "layer norm",
            )
        ],
        *[(name, [WIDE_LOAD, r"shfl\.sync"]) for name in ("sum None", "sum 0", "argmax 1", "sum uint8")],
        ("uint8 to float32", [r"ld\.global\.u32", WIDE_STORE]),
        ("head permute", [r"mul\.hi\.u32"]),
        ("add wide", [r"mul\.hi\.u64"]),
        ("transpose uint8", [r"ld\.global\.u32", r"st\.shared", r"bar\.sync", r"st\.global\.u32"]),
        ("scatter", [r"atom\.global\.max\.s32", WIDE_STORE]),
        ("matmul float32", [WIDE_LOAD, r"ld\.shared\.v4", r"fma\.rn\.f32", WIDE_STORE]),
        ("matmul float64", [WIDE_LOAD, r"fma\.rn\.f64"]),
        ("matmul int32", [WIDE_LOAD, r"mad\.lo\.s32"]),
        (
            "matmul float16",
            [r"cp\.async\.cg", r"ldmatrix\S*x4\.shared", r"x4\.trans", r"mma\.sync\S*f16\.f16\.f32"],
        ),
        ("matmul bfloat16", [r"cp\.async\.wait_group 1", r"mma\.sync\S*m16n8k16\S*bf16\.bf16\.f32"]),
        ("matmul tf32", [r"mma\.sync\S*m16n8k8\S*tf32\.tf32\.f32"]),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
def test_kernels_use_the_instructions_that_they_were_written_for(name, instructions, capability):
    assert [each for each in instructions if not re.search(each, ptx_of(name, capability))] == []


@pytest.mark.parametrize("name", ["signbit float16", "copysign float16"])
def test_float16_signs_avoid_the_conversion_that_drops_a_nans(name):
    assert "cvt.f32.f16" not in ptx_of(name)


def test_threads_without_packets_keep_many_loads_in_flight_and_scan_short_runs():
    assert len(re.findall(r"ld\.global\.[us]8", ptx_of("add to misaligned bytes"))) == 16
    assert [launches_of(name)[0].source.spec.run for name in ("cumsum along", "cumsum along odd rows")] == [
        8,
        2,
    ]


def test_float32_products_stay_off_the_tensor_cores_and_fit_two_blocks_on_a_multiprocessor():
    assert "mma" not in ptx_of("matmul float32")
    assert toolchain.assemble(ptx_of("matmul float32"), (9, 0)).registers <= 128


def test_a_kernel_gives_up_resident_blocks_rather_than_spill():
    ptx = ptx_of("matmul float32").replace(".minnctapersm 2", ".minnctapersm 4")
    assert toolchain._assemble(ptx, (9, 0)).spilled_bytes
    assert not toolchain.assemble(ptx, (9, 0)).spilled_bytes


def test_cubins_are_cached_on_disk_for_each_capability(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path))
    source = launches_of("transpose")[0].source
    before = loader.counts.copy()
    first, other, again = (cubins.cubin_for(source, capability) for capability in [(8, 0), (9, 0), (8, 0)])
    assert first == again != other and first[1] == compiled(source, (8, 0))[1] > 0
    assert loader.counts - before == {"compiled": 2, "loaded": 1}


def test_numpy_is_left_as_it_was():
    ptx_of("add")
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")


def test_sine_has_a_small_stack_for_huge_arguments_but_no_spills():
    with recording(runs=False) as launches:
        sw.sin(blank(1 << 20))
    assembly = toolchain.assemble(compiled(launches[0].source, (9, 0))[0], (9, 0))
    assert assembly.spilled_bytes == 0 < assembly.stack_bytes <= 32
