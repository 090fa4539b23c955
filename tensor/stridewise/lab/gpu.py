"""GPU kernels in plain Python, for a CUDA device or the emulator.

A kernel is the code of one thread, in the language of `sw.elementwise` plus arrays and the functions here.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from functools import cache, partial, update_wrapper
from numbers import Integral
from typing import Any

from stridewise.custom import arithmetic
from stridewise.custom.errors import CompileError, NeedsConstant
from stridewise.custom.graph import Symbol, Type, strong, type_of
from stridewise.custom.interpreter import Interpreter
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import Edition, blame, name_of
from stridewise.custom.values import Special
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.dtypes import Element, dtype_of, element_of
from stridewise.layout import Layout, common_device
from stridewise.ops.mapping import layouts_in
from stridewise.runners import overlapping_destination
from stridewise.scalars import ScalarType
from stridewise_kernels.cuda import custom
from stridewise_kernels.dtypes import bool_, int32, int64
from stridewise_kernels.expr import Expr
from stridewise_kernels.registry import Kernel

__all__ = ["barrier", "block_index", "kernel", "shared", "shuffle", "thread_index"]

_NATURAL = Type("i", None, (0, int64.bounds[1]))


def _masked(interpreter: Interpreter, op: str, element: Element, *inputs: int) -> int:
    graph = interpreter.graph
    return graph.apply(op, element, graph.node_of(interpreter.mask, bool_), *inputs)


class _Array(Special):
    """Strides are in bytes. An address is an int64 in global memory, and an int32 in shared."""

    _described_as = "an array, which must be indexed"

    def __init__(
        self, element: Element, address: Symbol, shape: tuple[Any, ...], strides: tuple[Any, ...], size: Any
    ):
        self.element, self.address = element, address
        self.shape, self.strides, self.size = shape, strides, size
        self.dtype, self.ndim, self.is_written = dtype_of(element), len(shape), False

    def _locate(self, interpreter: Interpreter, index: Any) -> int:
        graph, indices = interpreter.graph, index if isinstance(index, tuple) else (index,)
        if len(indices) != self.ndim or any(
            isinstance(i, slice) or type_of(i).kind not in "iu" for i in indices
        ):
            raise CompileError(f"this array takes {self.ndim} integer indices at once, and no slices")
        node, width = self.address.node, graph.nodes[self.address.node].dtype
        for i, size, stride in zip(indices, self.shape, self.strides, strict=True):
            if not isinstance(i, Symbol) and i < 0:
                i = interpreter.call(operator.add, i, size)
            step = graph.apply("multiply", width, graph.node_of(i, width), graph.node_of(stride, width))
            node = graph.apply("add", width, node, step)
        return node

    def get(self, interpreter: Interpreter, index: Any) -> Symbol:
        node = _masked(interpreter, custom.LOAD, self.element, self._locate(interpreter, index))
        return Symbol(node, strong(self.element))

    def set(self, interpreter: Interpreter, index: Any, value: Any) -> None:
        if type_of(value).kind == "c" and self.element.kind != "c":
            raise CompileError(f"can't store a complex number as {self.element}; take its .real")
        self.is_written, converted = True, arithmetic.convert(interpreter.graph, value, self.element)
        _masked(interpreter, custom.STORE, bool_, self._locate(interpreter, index), converted.node)


class _Intrinsic(Special):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__doc__ = function, function.__doc__
        self._described_as = f"the function gpu.{function.__name__}, which must be called"

    def call(self, interpreter: Interpreter, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(interpreter, _ThreadInterpreter):
            raise CompileError(f"gpu.{self.function.__name__}() belongs in a @gpu.kernel")
        return self.function(interpreter, *arguments, **keywords)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"gpu.{self.function.__name__}() belongs in a @gpu.kernel")


class _ThreadInterpreter(Interpreter):
    pass


@_Intrinsic
def thread_index(interpreter: Interpreter) -> Symbol:
    """This thread's number within its block."""
    return Symbol(interpreter.graph.apply(custom.THREAD, int32), Type("i", None, (0, 1023)))


@_Intrinsic
def block_index(interpreter: Interpreter) -> Symbol:
    """This block's number within the launch."""
    return Symbol(interpreter.graph.apply(custom.BLOCK, int32), Type("i", None, (0, int32.bounds[1])))


@_Intrinsic
def barrier(interpreter: Interpreter) -> None:
    """Wait for all threads of the block, whose writes to shared memory can then be read."""
    _masked(interpreter, custom.BARRIER, bool_)


@_Intrinsic
def shuffle(interpreter: Interpreter, value: Any, lane: Any) -> Symbol:
    """`shuffle(value, lane)`: the value that another thread of the warp passes. All 32 must take part."""
    graph, kind = interpreter.graph, type_of(value)
    nodes = graph.node_of(value, kind.held_as), graph.node_of(lane, int32)
    return Symbol(_masked(interpreter, custom.SHUFFLE, kind.held_as, *nodes), kind)


@_Intrinsic
def shared(interpreter: Interpreter, shape: Any, dtype: Any) -> _Array:
    """`shared(shape, dtype)`: an array that the block's threads share, with arbitrary contents."""
    shape, element = shape if isinstance(shape, tuple) else (shape,), element_of(dtype, "shared")
    if not all(isinstance(n, int) and n > 0 for n in shape):
        raise NeedsConstant(
            "the shape of shared memory must be positive constants, such as keyword arguments"
        )
    graph, size = interpreter.graph, math.prod(shape)
    address = graph.apply(custom.SHARED, int32)
    graph.nodes[address] = graph.nodes[address]._replace(literal=str(size * element.size))
    strides = tuple(math.prod(shape[i + 1 :]) * element.size for i in range(len(shape)))
    return _Array(element, Symbol(address, strong(int32)), shape, strides, size)


def _argument(interpreter: Interpreter, signature: Signature) -> Any:
    """An array's shape and strides arrive at run time, so one kernel serves every size."""
    graph = interpreter.graph
    if isinstance(signature, ScalarType):
        return graph.operand(signature)
    if not isinstance(signature, Layout):
        raise TypeError(f"a GPU kernel takes tensors and numbers, not {signature.__name__}")
    address, size, *rest = (Symbol(graph.scalar(int64), _NATURAL) for _ in range(2 + 2 * signature.ndim))
    return _Array(
        signature.element, address, tuple(rest[: signature.ndim]), tuple(rest[signature.ndim :]), size
    )


def _trace(
    edition: Edition, signatures: tuple[Signature, ...], constants: dict[str, Any]
) -> tuple[Expr, list[int]]:
    """The kernel, and the operands that it writes."""
    interpreter = _ThreadInterpreter(edition)
    arguments, graph = [_argument(interpreter, s) for s in signatures], interpreter.graph
    if edition.run(interpreter, arguments, constants) is not None:
        raise blame(edition.function, "a GPU kernel returns nothing; it writes to an array")
    written = [i for i, x in enumerate(arguments) if getattr(x, "is_written", False)]
    return graph.finish_with(graph.constant(0, bool_), bool_, keeps_all=True), written


def _renamed(error: Exception, name: str) -> Exception:
    """To a device, all these kernels have one name."""
    error.args = (str(error).replace(custom.user_kernel.__name__, name, 1),)
    return error.with_traceback(None)


def _rule(parameters: Any, *signatures: Signature) -> Plan:
    edition, blocks, threads, constants = parameters
    name = name_of(edition.function)
    if (device := common_device(layouts_in(signatures), name, CPU)) == CPU:
        raise ValueError(f"{name}: a GPU kernel needs tensors on 'cuda' or 'emulator'; move them with .to()")
    expr, written = _trace(edition, signatures, {key: value for key, value, _ in constants})
    for i in written:
        if signatures[i].overlaps_itself:
            raise overlapping_destination(name, signatures[i])

    def words(signature: Signature, x: Any) -> tuple[Any, ...]:
        is_array = isinstance(signature, Layout)
        return (
            (x._address, signature.size, *signature.shape, *signature.strides)
            if is_array
            else signature.to_words(x)
        )

    def bind() -> Bound:
        if not blocks:
            return Bound(lambda *_: None)
        try:
            launch = custom.prepare(device, expr, blocks, threads)
        except ValueError as error:
            raise _renamed(error, name) from None

        def run(*operands: Any) -> None:
            for i in written:
                if not operands[i]._storage.is_writeable:
                    raise ValueError(f"{name}: argument {i} is read-only; write to a .clone() of it")
                operands[i]._storage.writes += 1
            try:
                launch(*[word for pair in zip(signatures, operands, strict=True) for word in words(*pair)])
            except RuntimeError as fault:
                raise _renamed(fault, name) from None

        return Bound(
            run, [Kernel(f"gpu.{name}", f"your launch of {blocks} blocks of {threads} threads", launch)]
        )

    return Plan(None, bind)


@cache
def _primitive(name: str) -> Primitive:
    return Primitive(name, _rule, writes_first=True, family="custom_kernel")


class GpuKernel:
    def __init__(self, function: Callable[..., None]) -> None:
        update_wrapper(self, function, updated=())
        self.py_func, self._edition = function, Edition(function)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"launch a GPU kernel as {name_of(self.py_func)}[blocks, threads](...)")

    def __getitem__(self, grid: tuple[int, int]) -> Callable[..., None]:
        if not isinstance(grid, tuple) or len(grid) != 2 or not all(isinstance(n, Integral) for n in grid):
            raise TypeError(
                f"launch a GPU kernel as {name_of(self.py_func)}[blocks, threads](...), with two integers: "
                f"grids and blocks have one axis. Got {grid!r}"
            )
        blocks, threads = map(operator.index, grid)
        if blocks < 0 or not 0 < threads <= 1024 or threads % 32:
            raise ValueError(
                f"can't launch {blocks} blocks of {threads} threads; a block has 32, 64, ... or 1024"
            )
        return update_wrapper(partial(self._launch, blocks, threads), self, updated=("__dict__",))

    def _launch(self, blocks: int, threads: int, /, *operands: Any, **constants: Any) -> None:
        if not self._edition.hold():
            self._edition = Edition(self.py_func)
        for key, value in constants.items():
            if not isinstance(value, Hashable):
                raise TypeError(
                    f"{name_of(self.py_func)}: keyword arguments are compiled in, so `{key}` can't be a "
                    f"{type(value).__name__}; pass tensors by position, and sequences as tuples"
                )
        # The repr tells apart 1 and 1.0, which are equal as keys.
        named = tuple([(key, value, repr(value)) for key, value in constants.items()])
        _primitive(name_of(self.py_func))((self._edition, blocks, threads, named), *operands)


def kernel(function: Callable[..., None], /) -> GpuKernel:
    """Launch the result as `function[blocks, threads](*operands, **constants)`; constants are compiled in."""
    check_callable(function, "kernel")
    return GpuKernel(function)
