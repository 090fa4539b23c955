"""Turns the JSON graph's nodes into steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from stridewise.dtypes import DType, dtype_of
from stridewise.interop.pytorch.allowed import DeviceName
from stridewise.interop.pytorch.storages import element_numbered
from stridewise.models.limits import check_depth
from stridewise.models.program import Block, If, Loop, Node
from stridewise.models.pytorch.aten.table import OPS, Shares, first_result_of
from stridewise.models.pytorch.aten.values import cast, code_of, kind_of, mapped
from stridewise.models.pytorch.building import Builder, Known, Value
from stridewise.models.pytorch.exported.weights import STRIDED
from stridewise.tensor import Tensor

_POSITIONAL, _KEYWORD = 1, 2
_PLAIN: dict[str, Callable[[Any], Any]] = {
    **{"as_int": int, "as_float": float, "as_bool": bool, "as_string": str, "as_none": lambda _: None},
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "as_device": lambda device: DeviceName(device["type"]),
    # These become TorchScript's numbers.
    "as_scalar_type": lambda number: code_of(dtype_numbered(number)),
    "as_layout": lambda number: int(number != STRIDED),
    "as_memory_format": {1: 0, 2: 2, 3: 3, 4: 1}.__getitem__,
}
# The kind of each item of a list.
_LISTS = {f"as_{kind}s": f"as_{kind}" for kind in ("tensor", "int", "float", "bool", "string")}
_LISTS |= {"as_int_lists": "as_ints", "as_float_lists": "as_floats", "as_nested_tensors": "as_tensors"}
# The content of these has a kind of its own.
_TAGGED = {"as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"}
# What is done to sizes is named after Python's functions.
_SIZE_MODULES = "_operator", "math", "torch", "builtins"
_SIZE_FUNCTIONS = {"and_": "__and__", "or_": "__or__", "lshift": "__lshift__", "rshift": "__rshift__"}
_SIZE_FUNCTIONS |= {
    "pos": "alias",
    "pow": "sym_pow",
    "round": "sym_round",
    "_sym_sqrt": "sqrt",
    "_sym_log2": "log2",
}


def dtype_numbered(number: Any) -> DType:
    return dtype_of(element_numbered(number, "exported"))


def tagged(argument: Any) -> tuple[str, Any]:
    ((kind, content),) = argument.items()
    return tagged(content) if kind in _TAGGED else (kind, content)


def name_in(argument: Any) -> str | None:
    kind, content = tagged(argument)
    return content["name"] if kind == "as_tensor" else content if kind == "as_name" else None


def _items(argument: Any) -> list[Any] | None:
    kind, content = tagged(argument)
    if kind in _LISTS:
        return [{_LISTS[kind]: item} for item in content]
    return list(content) if kind.removesuffix("s") in _TAGGED else None


def _names(arguments: Sequence[Any]) -> Iterator[str | None]:
    for argument in arguments:
        yield from [name_in(argument)] if (items := _items(argument)) is None else _names(items)


def _floats_as(dtype: DType, value: Any) -> Any:
    return mapped(
        value, lambda x, _: cast(x, dtype) if isinstance(x, Tensor) and kind_of(x.dtype) == "f" else x
    )


class Graph:
    """Builds a graph's steps. Its names are its own, and an inner graph has another of these."""

    def __init__(self, builder: Builder, graph: Any, depth: int = 0, autocasts: bool = False) -> None:
        check_depth(depth, "graphs")
        self._builder, self._graph, self._depth, self._autocasts = builder, graph, depth, autocasts
        self._values: dict[str | None, Value] = {}
        operands = [operand["arg"] for node in graph["nodes"] for operand in node["inputs"]]
        self._used = set(_names([*operands, *graph["outputs"]])) - {None}

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        self._define_each(self._graph["inputs"], inputs)
        for node in self._graph["nodes"]:
            self._node(node)
        return [self.value(output) for output in self._graph["outputs"]]

    def value(self, argument: Any) -> Value:
        self._builder.budget.count_step()
        kind, content = tagged(argument)
        if kind in _PLAIN:
            return Known(_PLAIN[kind](content))
        if (items := _items(argument)) is not None:
            return self._builder.list_of([self.value(item) for item in items])
        if (name := name_in(argument)) is None:
            return self._builder.refuse(f"an argument of the kind {kind!r}")
        if name not in self._values:
            raise ValueError(f"the graph is damaged: it uses {name!r} before anything defines it")
        return self._values[name]

    def _define_each(self, arguments: Sequence[Any], values: Sequence[Value]) -> None:
        if len(arguments) != len(values):
            raise ValueError(f"the graph is damaged: it has {len(arguments)} names for {len(values)} values")
        for argument, value in zip(arguments, values, strict=True):
            if (items := _items(argument)) is None:
                self._values[name_in(argument)] = value
            else:
                self._define_each(items, self._builder.unpack(value, len(items)))

    def _node(self, node: Any) -> None:
        outputs = node["outputs"]
        match node["target"].split("."):
            case ["torch", "ops", "higher_order", name]:
                flat = [item for output in outputs for item in _items(output) or [output]]
                results = self._higher_order(name, [operand["arg"] for operand in node["inputs"]], len(flat))
                return self._define_each(flat, results) if self._used.intersection(_names(flat)) else None
            case ["torch", "ops", namespace, name, _overload]:
                pass
            case [module, name] if module in _SIZE_MODULES:
                namespace, name = "aten", _SIZE_FUNCTIONS.get(name, name)
            case _:
                namespace, _, name = node["target"].rpartition(".")
        if len(outputs) > 1 and first_result_of(name) in OPS and self._used.isdisjoint(_names(outputs[1:])):
            name, outputs = first_result_of(name), outputs[:1]
        result = self._builder.call(
            f"{namespace}::{name}", *self._operands(node, name), str(node.get("name") or "")
        )
        if outputs:
            self._define_each(
                outputs, [result] if len(outputs) == 1 else self._builder.unpack(result, len(outputs))
            )

    def _operands(self, node: Any, name: str) -> tuple[list[Value], dict[str, Value]]:
        arguments, keywords = [], {}
        dtype = self._autocast_dtype(node, name)
        for operand in node["inputs"]:
            value = self.value(operand["arg"])
            if dtype is not None and any(_names([operand["arg"]])):
                (value,) = self._builder.step("autocast", partial(_floats_as, dtype), [value])
            if operand.get("kind") == _POSITIONAL:
                arguments.append(value)
            elif operand.get("kind") == _KEYWORD:
                keywords[operand["name"]] = value
            else:
                raise NotImplementedError("the graph is damaged, or from an early PyTorch; export it again")
        return arguments, keywords

    def _autocast_dtype(self, node: Any, name: str) -> DType | None:
        """The graph doesn't show autocast's casts, but does record each result's dtype."""
        op = OPS.get(name) if self._autocasts else None
        if not op or op.shares not in (Shares.NOTHING, Shares.LISTS) or not node["outputs"]:
            return None
        meta = self._graph["tensor_values"].get(name_in(node["outputs"][0]))
        dtype = dtype_numbered(meta["dtype"]) if meta else None
        return dtype if dtype is not None and kind_of(dtype) == "f" else None

    def _inner(self, argument: Any, inputs: Sequence[Value], autocasts: bool | None = None) -> list[Value]:
        autocasts = self._autocasts if autocasts is None else autocasts
        return Graph(self._builder, argument["as_graph"]["graph"], self._depth + 1, autocasts).run(inputs)

    def _each(self, argument: Any) -> list[Value]:
        return [self.value(item) for item in _items(argument) or ()]

    def _block(self, inputs: Sequence[str], build: Callable[[], list[Value]]) -> Block:
        steps: list[Node] = []
        with self._builder.inside(steps):
            return Block(inputs, steps, [self._builder.name(value) for value in build()])

    def _higher_order(self, name: str, arguments: Sequence[Any], count: int) -> Sequence[Value]:
        builder = self._builder
        match name, arguments:
            case "wrap_with_set_grad_enabled", [_, graph, *operands]:
                return self._inner(graph, [self.value(x) for x in operands])
            case "wrap_with_autocast", [_, _, is_enabled, _, graph, *operands]:
                return self._inner(graph, [self.value(x) for x in operands], is_enabled["as_bool"])
            case "cond", [condition, then, otherwise, operands]:
                test, inputs = builder.name(self.value(condition)), self._each(operands)
                blocks = [self._block((), partial(self._inner, graph, inputs)) for graph in (then, otherwise)]
                outputs = [builder.fresh() for _ in zip(blocks[0].outputs, blocks[1].outputs, strict=True)]
                builder.steps.append(If(test, blocks[0], blocks[1], outputs))
                return outputs
            case "while_loop", [test, body, carried, fixed]:
                return self._while(test, body, self._each(carried), self._each(fixed))
            case "map_impl", [body, mapped_over, fixed]:
                return self._map(body, self._each(mapped_over), self._each(fixed))
        return [builder.refuse(f"higher_order::{name}")] * count

    def _while(self, test: Any, body: Any, carried: list[Value], fixed: list[Value]) -> Sequence[Value]:
        builder = self._builder
        trip, *inner = (builder.fresh() for _ in range(len(carried) + 1))

        def one_trip() -> list[Value]:
            results = self._inner(body, [*inner, *fixed])
            return [self._inner(test, [*results, *fixed])[0], *results]

        first = builder.name(self._inner(test, [*carried, *fixed])[0])
        outputs = [builder.fresh() for _ in inner]
        block = self._block([trip, *inner], one_trip)
        builder.steps.append(Loop(None, first, list(map(builder.name, carried)), block, outputs))
        return outputs

    def _map(self, body: Any, tensors: list[Value], fixed: list[Value]) -> Sequence[Value]:
        builder, trip = self._builder, self._builder.fresh()

        def one_trip() -> list[Value]:
            rows = [builder.call("aten::select", [x, Known(0), trip]) for x in tensors]
            return [Known(True), *self._inner(body, [*rows, *fixed])]

        count, block = builder.call("aten::len", tensors[:1]), self._block([trip], one_trip)
        gathered = [builder.fresh() for _ in block.outputs[1:]]
        builder.steps.append(Loop(builder.name(count), None, [], block, gathered))
        return [builder.call("aten::stack", [rows]) for rows in gathered]
