"""From an ONNX model to a program: names made unique, functions inlined, and each node checked."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, defs, helper

from stridewise.device import Device
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError, UnsupportedModelError, refuse_unsupported
from stridewise.models.limits import Budget, check_depth
from stridewise.models.onnx import control
from stridewise.models.onnx.ops import OPS
from stridewise.models.onnx.table import bound
from stridewise.models.onnx.values import MOST_ON_HOST, interned, is_host, on_device
from stridewise.models.onnx.weights import WeightReader, dtype_numbered
from stridewise.models.program import Block, Input, Name, Node, Program, Step, bare_or_tuple

OLDEST_OPSET, NEWEST_OPSET = 11, 29
_MOST_FLOATS_ON_HOST = 16  # enough for the scales and region of a Resize
_DEARER_WITH_MORE_OUTPUTS = ("Attention", "MaxPool")  # and exporters name outputs that nothing uses
_DTYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type"}
_CONSTANT_DTYPES = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


def _damaged(fault: str) -> ModelFileError:
    return ModelFileError(f"the model is cut short or damaged: {fault}")


class Scope(NamedTuple):
    """`names` maps the file's names to the program's. `arguments` are a function call's attributes."""

    names: ChainMap[str, Name | None]
    opset: int | None
    arguments: Mapping[str, Any]
    depth: int

    def find(self, name: str) -> Name | None:
        if name and name not in self.names:
            raise _damaged(f"it uses {name!r} before anything defines it")
        return self.names[name] if name else None

    def need(self, name: str) -> Name:
        if (found := self.find(name)) is None:
            raise _damaged("a value that is needed is left out")
        return found


def _opset(imports: Sequence[Any]) -> int | None:
    return next((item.version for item in imports if item.domain in ("", "ai.onnx")), None)


def _names_used(body: Any) -> Iterator[str]:
    """By a graph or a function, or by any graph within it."""
    yield from (getattr(value, "name", value) for value in body.output)
    for node in body.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _names_used(attribute.g)


def _contract_of(value: Any) -> Contract:
    if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedModelError(f"the {kind.replace('_', ' ')} of {value.name!r}")
    declared = value.type.tensor_type
    sizes = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else str(axis.dim_param) or None
        for axis in declared.shape.dim
    ]
    dtype = dtype_numbered(declared.elem_type) if declared.elem_type else None
    return Contract(dtype, sizes if declared.HasField("shape") else None)


def _as_output(x: Any, device: Device) -> Any:
    return [_as_output(item, device) for item in x] if isinstance(x, list) else on_device(x, device)


def _result(device: Device, outputs: Sequence[Any]) -> Any:
    return bare_or_tuple(_as_output(list(outputs), device))


class Translator:
    def __init__(self, model: Any, weights: WeightReader, budget: Budget, device: Device) -> None:
        self._model, self._weights, self._budget, self.device = model, weights, budget, device
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._constants: dict[Name, Any] = {}
        self._runners: dict[Hashable, Callable[..., Any]] = {}  # like nodes share what one remembers
        self._taken: set[Name] = set()
        self._used = {name for body in (model.graph, *model.functions) for name in _names_used(body)}
        self._suffixes = itertools.count(1)
        self._unsupported: list[str] = []

    def program(self) -> Program:
        graph = self._model.graph
        if not graph.output or not self._model.opset_import:
            raise _damaged("it has no opset" if graph.output else "it has no graph with outputs")
        body = self.block(graph, Scope(ChainMap(), _opset(self._model.opset_import), {}, 0))
        inputs = []
        for value in self._inputs_of(graph):
            try:
                inputs.append(Input(str(value.name), _contract_of(value)))
            except UnsupportedModelError as error:
                self._unsupported.append(f"an input with {error}")
        refuse_unsupported(self._unsupported)
        used = {name: self._constants[name] for name in body.captured}
        names = [str(x.name) for x in graph.output]
        return Program(inputs, used, body, partial(_result, self.device), "ONNX", names)

    def fresh(self, hint: str) -> Name:
        name = str(hint)
        while not name or name in self._taken:
            name = f"{hint}~{next(self._suffixes)}"
        self._taken.add(name)
        return name

    def _define(self, name: str, scope: Scope) -> Name:
        scope.names[name] = unique = self.fresh(name)
        return unique

    @staticmethod
    def _inputs_of(graph: Any) -> list[Any]:
        """Some exporters list the weights among the inputs."""
        weights = {tensor.name for tensor in graph.initializer}
        return [value for value in graph.input if value.name not in weights]

    def block(self, graph: Any, outer: Scope) -> Block:
        scope = outer._replace(names=outer.names.new_child(), depth=outer.depth + 1)
        check_depth(scope.depth, "graphs and functions")
        if graph.sparse_initializer:
            refuse_unsupported(["sparse weights"])
        for tensor in graph.initializer:
            name = self._define(tensor.name, scope)
            try:
                self._keep(name, self._weights.array(tensor))
            except UnsupportedModelError as error:
                self._unsupported.append(f"a weight with {error}")
        inputs = [self._define(value.name, scope) for value in self._inputs_of(graph)]
        steps = [step for node in graph.node for step in self._steps(node, scope)]
        return Block(inputs, steps, [scope.need(value.name) for value in graph.output])

    def _keep(self, name: Name, array: np.ndarray[Any, Any]) -> None:
        is_small = array.size <= (MOST_ON_HOST if array.dtype.kind in "biu" else _MOST_FLOATS_ON_HOST)
        self._constants[name] = interned(array) if is_small else on_device(array, self.device)

    def _steps(self, node: Any, scope: Scope) -> Sequence[Node]:
        self._budget.count_step()
        inputs, attributes = [scope.find(name) for name in node.input], {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute, scope
            elif attribute.ref_attr_name in scope.arguments:
                attributes[attribute.name] = scope.arguments[attribute.ref_attr_name]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._inlined(function, node, inputs, attributes, scope)
        names = list(node.output)
        if node.op_type in _DEARER_WITH_MORE_OUTPUTS:
            names[1:] = [name if name in self._used else "" for name in names[1:]]
        while names and not names[-1] and node.op_type not in ("Split", *control.OPS):
            names.pop()
        outputs = [self.fresh(name) for name in names]
        try:
            steps = self._translated(node, inputs, attributes, outputs, scope)
        except UnsupportedModelError as error:
            name = f"{node.domain}.{node.op_type}".removeprefix(".")
            self._unsupported.append(f"{name} with {error}" if str(error) else name)
            steps = []
        scope.names.update(zip(names, outputs, strict=True))
        return steps

    def _inlined(
        self, function: Any, node: Any, inputs: list[Name | None], attributes: dict[str, Any], outer: Scope
    ) -> list[Node]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise _damaged(f"a call of {function.name} has too many inputs or outputs")
        arguments = {default.name: (default, outer) for default in function.attribute_proto} | attributes
        names = ChainMap(dict(itertools.zip_longest(function.input, inputs)))
        scope = Scope(names, _opset(function.opset_import) or outer.opset, arguments, outer.depth + 1)
        check_depth(scope.depth, "graphs and functions")
        steps = [step for inner in function.node for step in self._steps(inner, scope)]
        outer.names.update(zip(node.output, map(scope.find, function.output), strict=False))
        return steps

    def _translated(
        self,
        node: Any,
        inputs: list[Name | None],
        attributes: dict[str, Any],
        outputs: list[Name],
        scope: Scope,
    ) -> Sequence[Node]:
        """May replace items of `outputs`, by the names of values that exist already."""
        name = node.op_type
        if node.domain not in ("", "ai.onnx") or not (
            name in OPS or name in (*control.OPS, "Constant", "Identity")
        ):
            raise UnsupportedModelError
        opset = self._checked(name, inputs, attributes, len(outputs), scope.opset)
        values = {key: self._value(key, *pair) for key, pair in attributes.items()}
        if name in control.OPS:
            return control.OPS[name](self, inputs, outputs, **values)
        if name == "Identity":
            outputs[:] = filter(None, inputs)
        elif name == "Constant":
            self._keep(outputs[0], self._constant(values))
        else:
            while inputs and inputs[-1] is None:
                inputs.pop()
            usage = len(inputs), len(outputs), opset
            kind = name, usage, *[(key, pair[0].SerializeToString()) for key, pair in attributes.items()]
            if kind not in self._runners:
                self._runners[kind] = bound(name, values, *usage, self.device)
            return [Step(name, self._runners[kind], inputs, outputs, str(node.name))]
        return []

    @staticmethod
    def _constant(attributes: dict[str, Any]) -> np.ndarray[Any, Any]:
        if len(attributes) != 1:
            raise _damaged(f"a Constant has {len(attributes)} values")
        ((key, value),) = attributes.items()
        if not is_host(value) and key not in _CONSTANT_DTYPES:
            raise UnsupportedModelError(f"the attribute {key}")
        return np.asarray(value, _CONSTANT_DTYPES.get(key))

    @staticmethod
    def _checked(
        name: str, inputs: Sequence[Name | None], attributes: dict[str, Any], outputs: int, opset: int | None
    ) -> int:
        """Holds a node to its schema. An older opset will do for an op that has not changed since."""
        if opset is None or opset < 1:
            raise _damaged("it has no opset")
        if opset > defs.onnx_opset_version():
            raise UnsupportedModelError(f"opset {opset}, which is newer than the installed onnx package")
        if not defs.has(name, opset):
            raise _damaged(f"opset {opset} has no {name}")
        schema = defs.get_schema(name, opset)
        if opset < OLDEST_OPSET and schema.since_version != defs.get_schema(name, OLDEST_OPSET).since_version:
            raise UnsupportedModelError(
                f"opset {opset}; onnx.version_converter can bring it to {OLDEST_OPSET}"
            )
        if schema.since_version > NEWEST_OPSET:
            raise UnsupportedModelError(f"its definition of opset {schema.since_version}")
        is_absent = [
            x is None and formal.option.name == "Single"
            for x, formal in zip(inputs, schema.inputs, strict=False)
        ]
        if any(is_absent) or not schema.min_input <= len(inputs) <= schema.max_input:
            raise _damaged(f"a {name} has {sum(x is not None for x in inputs)} inputs")
        if not max(schema.min_output, 1) <= outputs <= schema.max_output:
            raise _damaged(f"a {name} has {outputs} outputs")
        formals = schema.attributes
        for key, (attribute, _) in attributes.items():
            if key not in formals:
                raise UnsupportedModelError(f"the attribute {key}")
            if attribute.type != formals[key].type.value:
                raise _damaged(f"the attribute {key} of a {name} has the wrong type")
        if missing := [key for key, formal in formals.items() if formal.required and key not in attributes]:
            raise _damaged(f"a {name} lacks the attribute {missing[0]}")
        return opset

    def _value(self, key: str, attribute: Any, scope: Scope) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            self._budget.spend(attribute.t.ByteSize(), "a constant")  # each call of a function makes a copy
            return self._weights.array(attribute.t)
        if attribute.type == AttributeProto.GRAPH:
            return control.Body(self.block(attribute.g, scope), attribute.g.output)
        self._budget.spend(8 * attribute.ByteSize(), "an attribute")
        value = helper.get_attribute_value(attribute)
        if key in _DTYPE_ATTRIBUTES:
            return dtype_numbered(value) if value or key in ("to", "stash_type") else None
        return value.decode(errors="replace") if isinstance(value, bytes) else value
