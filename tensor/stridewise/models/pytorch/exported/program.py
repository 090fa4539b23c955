"""An exported program: its graph, and what its signature says of inputs, weights and outputs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.interop.pytorch.archive import GRAPH, OLD_GRAPH, Archive
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError
from stridewise.models.program import REQUIRED, Input, Name, Program
from stridewise.models.pytorch.building import Builder, Known, Value
from stridewise.models.pytorch.exported import sizes
from stridewise.models.pytorch.exported.graph import Graph, dtype_numbered, name_in, tagged
from stridewise.models.pytorch.exported.trees import Tree, read_tree
from stridewise.models.pytorch.exported.weights import read_json, read_weights
from stridewise.models.pytorch.writes import warn_of_state
from stridewise.tensor import Tensor

SCHEMA = 8
_WEIGHTS = "parameter", "buffer", "tensor_constant"


@dataclass(frozen=True)
class _Leaf:
    """An input that the caller gives: a tensor, an open number, or a value that is built into the graph."""

    contract: Contract | None = None
    shape: Sequence[int | sizes.OpenSize | None] = ()
    fixed: Any = REQUIRED

    def check(self, name: str, value: Any) -> None:
        if self.contract is not None:
            if not isinstance(value, Tensor):
                raise TypeError(f"input {name!r} must be a tensor, not {type(value).__name__}")
            self.contract.check_layout(name, value)
        elif self.fixed is not REQUIRED and (isinstance(value, Tensor) or value != self.fixed):
            raise ValueError(f"input {name!r} must be {self.fixed!r}, as it was when the model was exported")


@dataclass(frozen=True)
class _Signature:
    trees: dict[str, Tree]
    leaves: Sequence[_Leaf]
    guards: Sequence[ast.expr]

    def check(self, *inputs: Any) -> None:
        named, tensors = dict(zip(self.trees, inputs, strict=True)), []
        flat = [pair for name, tree in self.trees.items() for pair in tree.flattened(named[name], name)]
        for (name, value), leaf in zip(flat, self.leaves, strict=True):
            leaf.check(name, value)
            if leaf.contract is not None:
                tensors.append((name, value, leaf.shape))
        sizes.check_symbols(tensors)
        sizes.check_guards(self.guards, named)


def _leaf(argument: Any, program: Any, graph: Graph) -> _Leaf:
    if tagged(argument)[0] != "as_tensor":
        value = None if name_in(argument) else graph.value(argument)
        return _Leaf(fixed=value.value) if isinstance(value, Known) else _Leaf()
    meta = program["graph_module"]["graph"]["tensor_values"][name_in(argument)]
    shape = [sizes.read_size(size) for size in meta["sizes"]]
    ranges = [sizes.contract_size(size, program["range_constraints"]) for size in shape]
    return _Leaf(Contract(dtype_numbered(meta["dtype"]), ranges), shape)


def _input_trees(call: Any, named_tuples: Any) -> dict[str, Tree]:
    positional, keywords = read_tree(call["in_spec"], named_tuples).children
    names = call.get("forward_arg_names") or [f"input_{i}" for i in range(len(positional.children))]
    trees = dict(zip(map(str, names[: len(positional.children)]), positional.children, strict=True))
    return trees | dict(zip(map(str, keywords.keys or ()), keywords.children, strict=True))


def _user_inputs(builder: Builder, signature: _Signature) -> tuple[dict[Name, Input], list[Value]]:
    """What the caller gives, and the same as the graph's flat inputs."""
    if sum(tree.leaves for tree in signature.trees.values()) != len(signature.leaves):
        raise ModelFileError("the graph is damaged: its inputs don't match its signature")
    inputs: dict[Name, Input] = {}
    names = [builder.fresh(name) for name in signature.trees]
    builder.step("check of inputs", signature.check, names, 0)
    flat: list[Value] = []
    for name, (title, tree) in zip(names, signature.trees.items(), strict=True):
        if tree.kind is None:
            leaf = signature.leaves[len(flat)]
            inputs[name] = Input(title, leaf.contract, leaf.fixed)
            flat.append(name)
        else:
            inputs[name] = Input(title, None)
            (leaves,) = builder.step("flatten", lambda x, t=tree: [y for _, y in t.flattened(x, "")], [name])
            flat += builder.unpack(leaves, tree.leaves)
    return inputs, flat


def _weight(builder: Builder, weights: dict[str, Any], kind: str, spec: Any) -> Value:
    if kind not in _WEIGHTS:
        return builder.refuse(f"an input of the kind {kind!r}")
    name = spec[f"{kind}_name"]
    if not isinstance(weights.get(name), Tensor):
        raise ModelFileError(f"the archive is damaged: it lacks the weight {name!r}")
    return builder.loaded(weights[name], name)


def _result(builder: Builder, specs: Sequence[Any], results: Sequence[Value], tree: Tree) -> Value:
    outputs = []
    for (kind, spec), result in zip(map(tagged, specs), results, strict=True):
        if kind == "user_output":
            outputs.append(result)
        elif kind in ("buffer_mutation", "parameter_mutation"):
            warn_of_state(spec[f"{kind.partition('_')[0]}_name"])
        elif kind != "user_input_mutation":
            builder.refuse(f"an output of the kind {kind!r}")
    if tree.leaves != len(outputs):
        raise ModelFileError(f"the graph is damaged: it has {len(outputs)} outputs for {tree.leaves} places")
    return (
        outputs[0] if tree.kind is None else builder.step("nest", lambda *x: tree.built(iter(x)), outputs)[0]
    )


def _read_graph(archive: Archive) -> Any:
    name = next(filter(archive.__contains__, (GRAPH, OLD_GRAPH)), None)
    if name is None:
        raise ModelFileError(
            f"the archive lacks {GRAPH}: it is damaged, or holds AOTInductor's code or several models. "
            "Save one program with torch.export.save"
        )
    program = read_json(archive, name)
    if (major := program["schema_version"]["major"]) != SCHEMA:
        raise NotImplementedError(
            f"the graph has version {major!r} of the schema, and only {SCHEMA} is supported"
        )
    return program


def read_exported(archive: Archive, builder: Builder) -> Program:
    program = _read_graph(archive)
    module, weights = program["graph_module"], read_weights(archive, builder.device)
    call = module["module_call_graph"][0]["signature"]
    named_tuples = module.get("treespec_namedtuple_fields", {})
    graph = Graph(builder, module["graph"])
    specs = [tagged(spec) for spec in module["signature"]["input_specs"]]
    given = [i for i, (kind, _) in enumerate(specs) if kind in ("user_input", "constant_input")]
    leaves = [_leaf(module["graph"]["inputs"][i], program, graph) for i in given]
    guards = sizes.read_guards(program.get("guards_code", ()))
    inputs, flat = _user_inputs(builder, _Signature(_input_trees(call, named_tuples), leaves, guards))
    values = dict(zip(given, flat, strict=True))
    results = graph.run([values.get(i) or _weight(builder, weights, *spec) for i, spec in enumerate(specs)])
    tree = read_tree(call["out_spec"], named_tuples)
    return builder.finish(
        inputs, _result(builder, module["signature"]["output_specs"], results, tree), "torch.export"
    )
