"""A TorchScript module's `forward` as a program."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from stridewise.interop.pytorch.archive import Archive
from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError
from stridewise.models.program import REQUIRED, Input, Program, Step
from stridewise.models.pytorch.building import Builder, Known, Value
from stridewise.models.pytorch.script.expressions import Raised
from stridewise.models.pytorch.script.source import Object, Source
from stridewise.models.pytorch.script.statements import Statements, parameters


def _default(node: ast.expr | None, code: Statements) -> Any:
    if isinstance(node, ast.Tuple | ast.List):
        items = [_default(item, code) for item in node.elts]
        if any(item is REQUIRED for item in items):
            return REQUIRED
        return items if isinstance(node, ast.List) else tuple(items)
    with code.builder.inside([]):
        term = node and code.term(node)
    return term.value if isinstance(term, Known) else REQUIRED


def _input(parameter: ast.arg, default: Any) -> Input:
    kind = ast.unparse(parameter.annotation) if parameter.annotation else "Tensor"
    is_tensor = kind == "Tensor" or (kind == "Optional[Tensor]" and default is None)
    return Input(parameter.arg, Contract() if is_tensor else None, default)


def _with_traced_ranks(program: Program, shapes: Any) -> Program:
    """A convolution would take an image without its batch axis, and go wrong later or not at all."""
    if not any(isinstance(step, Step) and "conv" in step.op for step in program.body.steps):
        return program
    inputs = list(program.inputs)
    for i, (x, shape) in enumerate(zip(inputs, shapes, strict=False)):
        if x.contract is not None and isinstance(shape, tuple) and len(shape) >= 3:
            inputs[i] = replace(x, contract=Contract(shape=[None] * len(shape)))
    return replace(program, inputs=inputs)


def read_script(archive: Archive, builder: Builder) -> Program:
    source = Source(archive, builder.device)
    version = int(archive.read(".data/version" if ".data/version" in archive else "version"))
    code, module = Statements(source, builder, source.unpickle("constants"), version), source.unpickle("data")
    if not isinstance(module, Object) or "forward" not in module.kind.methods:
        raise ModelFileError("the TorchScript module has no method `forward`")
    if any(name.startswith("__forward_") for name in module.kind.assignments):
        builder.refuse("forward hooks on the outermost module")
    forward = module.kind.methods["forward"]
    inputs = {
        builder.fresh(p.arg): _input(p, _default(default, code)) for p, default in parameters(forward)[1:]
    }
    result: Value
    try:
        result = code.whole(code.inline(forward, [Known(module), *inputs], {}))
    except Raised:
        result = Known(None)
    program = builder.finish(inputs, result, "TorchScript")
    if "traced_inputs.pkl" not in archive:
        return program
    return _with_traced_ranks(program, source.unpickle("traced_inputs", only_shapes=True).get("forward", ()))
