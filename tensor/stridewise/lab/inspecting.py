"""`sw.lab.inspect`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from html import escape
from inspect import getsource
from typing import Any, NamedTuple

from stridewise import dispatch
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import Edition, name_of
from stridewise.device import CPU
from stridewise.display import Table
from stridewise.lab.contenders import as_operands, freshen, takes_arrays
from stridewise.lab.jitted import Watch, briefly, is_jitted
from stridewise.lab.registration import Variant
from stridewise.lab.selecting import use
from stridewise_kernels.expr import Node
from stridewise_kernels.jit import loader, target

# These launch kernels, or check them in the emulator.
_PLUMBING = (
    "stridewise.fastcall",
    "stridewise.shortcuts",
    "stridewise_kernels.cpu.entry",
    "stridewise_kernels.cpu.driver",
    "stridewise_kernels.cuda",
)
_REGISTER_BITS = {"x": 128, "y": 256, "z": 512}
# Instructions on whole vectors, less those that scalar code also uses to copy, clear or negate a register.
_X86_PACKED = re.compile(
    r"\t(?!v?p?(?:mov|xor|and|or|insr|extr|blend|unpck|shuf))v?(\w+p[sdh]|p(?!ush|op|refetch)\w+|cvt\w*(?:dq|ps|pd)\w*)\t"
)
_X86_WIDE_MOVE = re.compile(r"\tv?mov(ups|upd|aps|apd|dq\w+|nt\w+)\t.*\(%r(?!sp|ip|bp)")
_NEON = re.compile(r"\t(?!mov)\w+\tv\d+\.(16b|8h|4s|2d)|\t(ld|st)[rp]\tq\d+, .*\[x")


class Code(NamedTuple):
    """One compiled kernel. `assembly` is PTX for a GPU, where registers are counted for each thread."""

    name: str
    target: str
    source: str
    assembly: str
    vector_bits: int  # of its widest arithmetic on a CPU, or its widest access on a GPU; 0 for scalar code
    registers: int
    spills: int  # on a CPU, instructions that move a vector register to or from the stack; on a GPU, bytes

    @property
    def is_vectorised(self) -> bool:
        return self.vector_bits > 0

    def lines(self, pattern: str) -> str:
        """The lines of the assembly that match a regular expression."""
        return "\n".join(line for line in self.assembly.splitlines() if re.search(pattern, line))


class Inspection(Table, list[Code]):
    numeric = ("registers", "spills")

    def contents(self) -> tuple[Sequence[str], Sequence[Any], str]:
        rows = [
            (c.name, c.target, f"{c.vector_bits} bits" if c.vector_bits else "no", c.registers, c.spills)
            for c in self
        ]
        return (
            ("kernel", "target", "vectorised", "registers", "spills"),
            rows,
            "" if self else "No kernel ran.",
        )

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(
            f"<details><summary>{escape(c.name)}: {title}</summary>"
            f'<pre style="max-height:28em;overflow:auto">{escape(text)}</pre></details>'
            for c in self
            for title, text in (
                ("source", c.source),
                ("PTX" if c.target.startswith("sm_") else "assembly", c.assembly),
            )
        )


def _source_of(*functions: Any) -> str:
    texts = []
    for function in functions:
        with suppress(OSError, TypeError):
            texts.append(getsource(getattr(function, "py_func", function)))
    return "\n".join(texts)


def _expression_in(spec: Any) -> str:
    """What a generated kernel computes for each element, a node to a line."""
    if not isinstance(spec, tuple):
        return ""
    if not spec or not all(isinstance(node, Node) for node in spec):
        return "".join(map(_expression_in, spec))
    calls = (f"{n.op}({n.literal or ', '.join(f'v{j}' for j in n.inputs)})" for n in spec)
    return "".join(f"v{i}: {spec[i].dtype} = {call}\n" for i, call in enumerate(calls)) + "\n"


def _cpu_code(name: str, source: str, assembly: str) -> Code:
    lines = assembly.splitlines()
    packed = [x for x in lines if _X86_PACKED.match(x) or _NEON.match(x)]
    packed = packed or [x for x in lines if _X86_WIDE_MOVE.match(x) and not re.search(r"s[sd]\t", assembly)]
    widths = [_REGISTER_BITS[letter] for line in packed for letter in re.findall(r"%([xyz])mm", line)]
    registers = set(re.findall(r"(?:%[xyz]mm|[\t ][vqds])(\d+)\b", assembly))
    spills = sum(
        bool(re.search(r"mov.*mm\d.*\(%rsp\)|mov.*\(%rsp\).*mm\d|\t(ld|st)[rp]\tq.*\[sp", x)) for x in lines
    )
    return Code(
        name,
        target.current().name,
        source,
        assembly,
        max(widths, default=128 * bool(packed)),
        len(registers),
        spills,
    )


def _jitted_code(function: Any) -> Code:
    """Numba puts the function first, before its wrappers for Python and C."""
    assembly = function.inspect_asm(function.signatures[-1]).partition(".Lfunc_end0")[0]
    return _cpu_code(name_of(function), _source_of(function), assembly)


def _built_code(build: Any, spec: Any, capability: tuple[int, int]) -> Code:
    if build is not None:
        from stridewise_kernels.jit import compiler

        name = f"{build.__module__.partition('.cpu.')[2]}.{build.__name__}".removesuffix(".build")
        with loader.lock:
            assembly = compiler.assembly(build(spec), target.current())
        return _cpu_code(name, _expression_in(spec) + _source_of(build), assembly)
    try:
        from stridewise_kernels.cuda import toolchain
    except ImportError as error:
        raise ImportError(
            "PTX needs the CUDA compiler, but no GPU: pip install '.[cuda]' in a clone"
        ) from error
    ptx = toolchain.compile_to_ptx(spec, capability)[0]
    machine = toolchain.assemble(ptx, capability)
    accesses = re.findall(r"(?:ld|st)\.global[.\w]*\.v(\d)\.[a-z](\d+)", ptx)
    if "cp.async" in ptx:
        accesses.append((1, 128))
    bits = max((int(count) * int(size) for count, size in accesses), default=0)
    source = _expression_in(spec.spec) + _source_of(spec.body)
    return Code(
        spec.name, "sm_{}{}".format(*capability), source, ptx, bits, machine.registers, machine.spilled_bytes
    )


def inspect(
    kernel: Callable[..., Any], /, *arguments: Any, capability: tuple[int, int] = (9, 0), **keywords: Any
) -> Inspection:
    """Call a function, and show the code of each kernel that it runs.

    Kernels on a GPU or the emulator are compiled for `capability`, which needs no GPU.
    """
    check_callable(kernel, "inspect")
    if takes_arrays(kernel):
        freshen(kernel)
        briefly(lambda: kernel(*as_operands(arguments), **keywords))
        inner = kernel if is_jitted(kernel) else getattr(kernel, "__wrapped__", None)
        return Inspection(map(_jitted_code, _jitted_in(inner)))
    built: dict[tuple[Any, Any], Any] = {}  # with the user's function that each came from, if any
    jitted: dict[Any, None] = {}

    def note_origins(call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
        known, result = len(built), proceed()
        if isinstance(call.parameters, tuple) and call.parameters and isinstance(call.parameters[0], Edition):
            built.update(dict.fromkeys(list(built)[known:], call.parameters[0].function))
        for ran in call.bind().kernels if getattr(result, "device", None) == CPU else ():
            jitted.update(dict.fromkeys(_jitted_in(ran.run.kernel) if isinstance(ran.run, Watch) else ()))
        return result

    dispatch.forget_plans()
    with loader.observing(lambda *key: built.setdefault(key)), dispatch.hook(note_origins):
        if isinstance(kernel, Variant):
            with use(kernel):
                kernel.function(*arguments, **keywords)
        else:
            kernel(*arguments, **keywords)
    codes = Inspection(map(_jitted_code, jitted))
    for (build, spec), origin in built.items():
        if build is None or not build.__module__.startswith(_PLUMBING):
            code = _built_code(build, spec, capability)
            codes.append(
                code._replace(name=name_of(origin), source=f"{_source_of(origin)}\n{code.source}")
                if origin
                else code
            )
    return codes


def _jitted_in(kernel: Any) -> list[Any]:
    return [function for function in Watch(kernel).survey()[1][::-1] if function.signatures]
