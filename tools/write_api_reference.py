"""Writes the tables of docs/api.md from the signatures and docstrings: python tools/write_api_reference.py"""

import inspect
from importlib import import_module
from pathlib import Path

import numpy as np

import stridewise as sw

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MARK = "<!-- tools/write_api_reference.py writes the rest of this page from the docstrings. -->"

# The modules under each heading. A function of any other module is listed under "Other functions".
SECTIONS = {
    "Making tensors": ["ops.creation", "ops.host"],
    "Dtypes": ["ops.datatypes"],
    "Views and shapes": ["ops.views", "ops.shapes", "ops.indexing"],
    "Joining, repeating and selecting": ["ops.joining", "ops.sequences", "ops.gathering", "ops.masks"],
    "Elementwise functions": ["stridewise", "ops.elementwise"],
    "Reductions and scans": ["ops.reductions", "ops.lines"],
    "Products": ["ops.matmul", "ops.einsum.contraction", "ops.einsum.products"],
    "Sorting and sets": ["ops.sorting", "ops.sets"],
    "Files": ["interop.files", "checkpoints", "models.loading"],
    "Compiling and training": ["compiler.function", "tape.modes", "autograd.precision", "optim.scaling"],
    "Custom ops": ["custom.ops", "custom.reductions", "custom.errors"],
}
UNDER_PYTORCHS_NAMES = ["nn", "nn.functional", "nn.init", "nn.utils", "optim", "optim.lr_scheduler"]
UNDER_PYTORCHS_NAMES += ["data", "data.vision"]


def call(name, item, is_method=False):
    if not inspect.isroutine(item):
        return name
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(item).parameters.values()]
    return f"{name}{inspect.Signature(parameters[is_method:])}"


def table(heading, items, is_method=False):
    """Each item has the first paragraph of its docstring."""
    lines = [f"## {heading}", "", "| Name | Meaning |", "|---|---|"]
    for name, item in items.items():
        if not item.__doc__:
            raise ValueError(f"{name} under {heading!r} is public, so it needs a docstring")
        summary = " ".join(item.__doc__.split("\n\n")[0].split()).removesuffix(".").replace("|", r"\|")
        lines.append(f"| `{call(name, item, is_method)}` | {summary} |")
    return "\n".join(lines)


def public(owner):
    names = getattr(owner, "__all__", None) or [name for name in dir(owner) if not name.startswith("_")]
    return {name: getattr(owner, name) for name in sorted(names) if name != "LinAlgError"}  # NumPy's own


def offered(module):
    """Its `__all__`, or else its own functions, less the allocators that serve the dispatcher."""
    return {
        name: item
        for name, item in public(module).items()
        if hasattr(module, "__all__")
        or (inspect.isroutine(item) and item.__module__ == module.__name__ and "allocator" not in name)
    }


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def names_of(path):
    members = public(import_module(f"stridewise.{path}"))
    own = [
        name
        for name, x in members.items()
        if callable(x) and f"{x.__module__}.".startswith(f"stridewise.{path}.")
    ]
    return f"| `sw.{path}` | {listed(own)} |"


def tensor_tables(functions):
    members = public(sw.Tensor)
    shared = [name for name, item in members.items() if item is functions.get(name)]
    in_place = [name for name in members if name.endswith("_") and not members[name].__doc__]
    own = {name: item for name, item in members.items() if name not in shared + in_place}
    yield table("`Tensor`", own, is_method=True)
    yield f"These functions are methods too: {listed(shared)}."
    yield "Each elementwise method of one or two operands has an in-place form whose name ends in `_`."


def tables():
    everything = public(sw) | {"__array_namespace_info__": sw.__array_namespace_info__}
    functions = {name: item for name, item in everything.items() if callable(item) and item is not sw.Tensor}
    left = dict(functions)
    for heading, modules in SECTIONS.items():
        names = [
            name for name, item in left.items() if item.__module__.removeprefix("stridewise.") in modules
        ]
        yield table(heading, {name: left.pop(name) for name in names})
    yield table("Other functions", left)
    yield "## Constants"
    yield f"The dtypes are {listed(name for name, x in everything.items() if isinstance(x, np.dtype))}."
    yield f"The others are {listed(name for name, x in everything.items() if isinstance(x, float | None))}."
    yield from tensor_tables(functions)
    for name in ("linalg", "fft", "random", "memory", "cuda", "lab", "autograd", "models"):
        yield table(f"`sw.{name}`", offered(everything[name]))
    yield "## Under PyTorch's names"
    yield "[Layers](nn.md), [Training](training.md) and [Loading data](data.md) have the details."
    yield "\n".join(["| Module | Names |", "|---|---|", *map(names_of, UNDER_PYTORCHS_NAMES)])
    yield table(
        "`sw.__array_namespace_info__()`", public(type(sw.__array_namespace_info__())), is_method=True
    )


def page():
    return "\n\n".join([PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, *tables()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
