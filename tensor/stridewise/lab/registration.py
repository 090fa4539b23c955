"""Users' whole kernels beside the built-in ones.

They are chosen in an op's planning rule, so an op that has none pays nothing. Unlike a built-in kernel, one
gets arrays that keep their memory alive, since it may well hold on to them, if only in a traceback.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import stridewise
from stridewise import dispatch, runners
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.device import CPU, resolve
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.display import Table
from stridewise.lab.forms import FORMS
from stridewise.lab.jitted import Watch
from stridewise.layout import Layout
from stridewise.ops import mapping
from stridewise.tensor import Tensor
from stridewise_kernels import registry
from stridewise_kernels.cuda import devices

_FAMILIES = ("elementwise", "reduce", "scan", "softmax", "gather", "scatter", "select", "matmul")


class NotApplicable(ValueError):
    """A variant was asked for by name, but does not take the call."""


class Variant:
    """A registered kernel. Calling it runs its op with this kernel, whatever the dispatcher would choose."""

    def __init__(self, op: str, name: str, kernel: Any, devices: tuple[str, ...], when: Any, automatic: bool):
        self.op, self.__name__, self.kernel, self.devices = op, name, kernel, devices
        self.function: Callable[..., Tensor] = getattr(stridewise, op)
        self.when, self.automatic, self.watched = when, automatic, Watch(kernel)

    def __repr__(self) -> str:
        return f"<variant {self.op}.{self.__name__} for {', '.join(self.devices)}>"

    def takes(self, parameters: Any, signatures: Sequence[Signature]) -> bool:
        return FORMS[self.op].takes(parameters) and (self.when is None or bool(self.when(*signatures)))

    def remove(self) -> None:
        """Leave the op to the other kernels again."""
        _registered[:] = [pair for pair in _registered if pair[0] is not self]
        registry.notify()

    def _launch(self, out: Tensor, *operands: Any) -> None:
        arguments = [out, *[x.contiguous() if type(x) is Tensor else x for x in operands]]
        if out.device == CPU:
            arguments = [x.numpy() if type(x) is Tensor else x for x in arguments]
            for x, array in zip(operands, arguments[1:], strict=True):
                if type(x) is Tensor:
                    array.flags.writeable = False
        returned = self.watched(*arguments)
        if returned is not None and returned is not arguments[0]:
            raise TypeError(f"{self.__name__}: a variant writes to its first argument, and returns nothing")

    def run(self, parameters: Any, result: Layout, *operands: Any) -> Tensor:
        values = FORMS[self.op].run(self._launch, parameters, result, *operands).reshape(result.shape)
        if values._layout.strides != result.strides and not (values.is_contiguous() and result.is_contiguous):
            return mapping.assign(None, runners.allocator(result)(), values)
        return runners.assemble(result, values._storage, values._address)

    def __call__(self, *arguments: Any, **keywords: Any) -> Tensor:
        def divert(call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
            result: Any = call.infer() if call.primitive is _primitives(self.op)[0] else None
            if result is None or _is_empty(result, call.key[1:]):
                return proceed()
            if not (_is_among(result.device, self.devices) and self.takes(call.parameters, call.key[1:])):
                raise _refusal(self, result, call.key[1:])
            return self.run(call.parameters, result, *call.operands)

        if (out := keywords.pop("out", None)) is not None:
            return out.copy_(self(*arguments, **keywords))
        with dispatch.hook(divert):
            return self.function(*arguments, **keywords)


_registered: list[tuple[Variant, str]] = []  # with a device, the latest first
_forced: list[tuple[str, str]] = []  # an op or family and a name, the innermost first


def _is_among(device: str, names: Sequence[str]) -> bool:
    return device in names or device.partition(":")[0] in names


def _serving(device: str) -> list[Variant]:
    return [v for v, name in _registered if _is_among(device, [name])]


@contextmanager
def provisionally() -> Iterator[None]:
    """Undoes what the block registers."""
    before = list(_registered)
    try:
        yield
    finally:
        _registered[:] = before
        registry.notify()


def _refusal(variant: Variant, result: Layout, signatures: Sequence[Signature]) -> NotApplicable:
    operands = ", ".join(map(repr, signatures))
    return NotApplicable(
        f"{variant.__name__} does not take this call of {variant.op}({operands}) on {result.device}"
    )


def _is_empty(result: Layout, signatures: Sequence[Signature]) -> bool:
    return not all(layout.size for layout in (result, *mapping.layouts_in(signatures)))


def _choose(op: str, parameters: Any, result: Layout, signatures: Sequence[Signature]) -> tuple[Any, str]:
    """A user's variant and the reason for it, or None for the built-in ones."""
    candidates = [v for v in _serving(result.device) if v.op == op]
    if not candidates or _is_empty(result, signatures):
        return None, ""
    for forced_op, name in _forced:
        for candidate in candidates:
            if (forced_op, name) == (op, candidate.__name__):
                if not candidate.takes(parameters, signatures):
                    raise _refusal(candidate, result, signatures)
                return candidate, "forced by sw.lab.use"
        if forced_op == FORMS[op].family and name in _built_in(forced_op, result.device):
            return None, ""
    for candidate in candidates:
        if candidate.automatic and candidate.takes(parameters, signatures):
            return candidate, "your variant" + (", whose `when` holds" if candidate.when else "")
    return None, ""


def _rule(primitive: Primitive, usual: Callable[..., Plan], parameters: Any, *signatures: Signature) -> Plan:
    op, plan, fresh = primitive.name, usual(parameters, *signatures), _primitives(primitive.name)[0]
    inputs = signatures[primitive.writes_first :]
    if not any(v.op == op for v, _ in _registered):
        return plan  # with its form, so that the compiler may fuse it again

    def bind() -> Bound:
        result: Any = fresh.rule(parameters, *inputs).result
        chosen, reason = _choose(op, parameters, result, inputs)
        if chosen is None:
            run, kernels = plan.bind()
        elif primitive.writes_first:  # by way of a new tensor, so that overlap is no concern of the kernel's
            run, kernels = lambda out, *operands: mapping.assign(None, out, fresh(parameters, *operands)), []
        else:
            run = partial(chosen.run, parameters, result)
            kernels = [registry.Kernel(f"{op}.{chosen.__name__}", reason, chosen.watched)]

        def run_if_still_chosen(*operands: Any) -> Any:
            if _choose(op, parameters, result, inputs)[0] is chosen:
                return run(*operands)
            registry.notify()  # a `when` read something that has changed
            return primitive(parameters, *operands)

        return Bound(run_if_still_chosen, kernels)

    return Plan(plan.result, bind)


@cache
def _primitives(op: str) -> list[Primitive]:
    """The op's own, the one that returns a new tensor first, from now on with variants in their rules."""
    named = [p for p in dispatch._primitives if p.name == op and not _is_custom(p)]
    for primitive in named:
        primitive.rule = partial(_rule, primitive, primitive.rule)
    return sorted(named, key=lambda primitive: primitive.writes_first)


def _is_custom(primitive: Primitive) -> bool:
    return getattr(primitive.rule, "__module__", "").startswith(("stridewise.custom", "stridewise.lab"))


def _built_in(family: str, device: str) -> dict[str, registry.Variant]:
    return {v.name: v for v in registry.variants(family, device)}


def _devices() -> list[str]:
    return list(dict.fromkeys([CPU, devices.EMULATOR, *devices.in_use()]))


def _op_name(op: Any, also: Sequence[str] = ()) -> str:
    name = (
        op
        if isinstance(op, str)
        else next((n for n in FORMS if getattr(stridewise, n, None) is op), repr(op))
    )
    if name not in FORMS and name not in also:
        raise ValueError(
            f"{name} takes no variants; matmul, softmax, the reductions and the elementwise ops do"
        )
    return name


def variant(
    op: Any,
    *,
    device: str | Sequence[str] = CPU,
    when: Callable[..., bool] | None = None,
    name: str | None = None,
    automatic: bool = True,
) -> Callable[[Callable[..., Any]], Variant]:
    """A decorator that registers `kernel(out, *operands)` for an op, in place of any variant of its name.

    The arguments are contiguous: NumPy arrays on the CPU and tensors elsewhere. `when` gets a description of
    each of the call's operands, with `shape`, `ndim`, `size`, `dtype` and `is_contiguous` for a tensor.
    Unless it is `automatic`, the kernel runs only under `use` or when it is called.
    """
    op_name = _op_name(op)
    places = tuple(
        d if str(d).startswith("cuda") else resolve(d)
        for d in ([device] if isinstance(device, str) else device)
    )
    if when is not None:
        check_callable(when, "variant")

    def register(kernel: Callable[..., Any]) -> Variant:
        check_callable(kernel, "variant")
        kernel = kernel.kernel if isinstance(kernel, Variant) else kernel
        new = Variant(op_name, name or name_of(kernel), kernel, places, when, automatic)
        if any(new.__name__ in _built_in(FORMS[op_name].family, d) for d in _devices()):
            raise ValueError(f"variant: a built-in kernel is called {new.__name__!r}; give another `name`")
        _primitives(op_name)
        added = [(new, place) for place in places]
        replaced = {(op_name, new.__name__, place) for place in places}
        _registered[:] = added + [(v, d) for v, d in _registered if (v.op, v.__name__, d) not in replaced]
        registry.notify()
        return new

    return register


class Listed(NamedTuple):
    name: str
    device: str
    origin: str


class Listing(Table, list[Listed]):
    def contents(self) -> tuple[Sequence[str], Sequence[Any], str]:
        return ("variant", "device", "origin"), self, "On each device the first that applies is used."


def variants(op: Any, device: str | None = None) -> Listing:
    """An op's kernels in the order that they are tried, on one device or on all that are in use."""
    name, listing = _op_name(op, _FAMILIES), Listing()
    family = FORMS[name].family if name in FORMS else name
    for place in _devices() if device is None else [resolve(device)]:
        for v in _serving(place):
            if name in (v.op, FORMS[v.op].family):
                origin = "yours" if v.automatic else "yours, on request"
                listing.append(Listed(f"{v.op}.{v.__name__}", place, origin))
        listing += [Listed(f"{family}.{n}", place, "built in") for n in _built_in(family, place)]
    return listing


def _insisting(original: registry.Variant) -> registry.Variant:
    def applies(problem: Any) -> str:
        if not original.applies(problem):
            raise NotApplicable(
                f"{original.op}.{original.name} does not take these shapes, strides or dtypes"
            )
        return "forced by sw.lab.use"

    return original._replace(priority=1000 + len(_forced), applies=applies)


def full_name(name: str | Variant) -> str:
    name = f"{name.op}.{name.__name__}" if isinstance(name, Variant) else name
    known = sorted({listed.name for family in _FAMILIES for listed in variants(family)})
    matches = [full for full in known if name in (full, full.partition(".")[2])]
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name one variant of {', '.join(matches or known)}")
    return matches[0]


@contextmanager
def use(name: str | Variant) -> Iterator[None]:
    """Within the block, and for all threads, run an op with one variant on the devices that have it.

    `name` is as `variants` lists it, or just its second part. A call that the variant can't take raises.
    """
    op, _, short = full_name(name).partition(".")
    with ExitStack() as undo:
        undo.callback(registry.notify)
        _forced.insert(0, (op, short))
        undo.callback(_forced.remove, (op, short))
        for device in _devices():
            if original := _built_in(op, device).get(short):
                registry.register(_insisting(original))
                undo.callback(registry.register, original)
        registry.notify()
        yield
