"""Users' whole kernels beside the built-in ones.

They are chosen in an op's planning rule, so an op that has none pays nothing. Unlike a built-in kernel, one
gets arrays that keep their memory alive, since it may well hold on to them, if only in a traceback.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import stridewise
from stridewise import dispatch, runners
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.device import CPU, resolve
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.lab.contenders import can_take
from stridewise.lab.forms import FORMS
from stridewise.lab.jitted import Watch
from stridewise.layout import Layout
from stridewise.ops import mapping
from stridewise.tensor import Tensor
from stridewise_kernels import registry
from stridewise_kernels.cuda import devices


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
        try:
            return FORMS[self.op].takes(parameters) and (self.when is None or bool(self.when(*signatures)))
        except (AttributeError, TypeError) as error:
            raise TypeError(
                f"{self.__name__}: its `when` raised {error!r}. It sees no values: a tensor has only the "
                "attributes shape, ndim, size, dtype and is_contiguous, and a Python number has none of them"
            ) from error

    def remove(self) -> None:
        """Leave the op to the other kernels again."""
        _registered[:] = [pair for pair in _registered if pair[0] is not self]
        registry.notify()

    def _launch(self, out: Tensor, *operands: Any) -> None:
        arguments: list[Any] = [out, *[x.contiguous() if type(x) is Tensor else x for x in operands]]
        if out.device == CPU:
            arguments = [x.numpy() if type(x) is Tensor else x for x in arguments]
            for x, array in zip(operands, arguments[1:], strict=True):
                if type(x) is Tensor:
                    array.flags.writeable = False
        try:
            returned = self.watched(*arguments)
        except RecursionError:
            raise RecursionError(
                f"{self.__name__} recurses without end. If it calls {self.op} on tensors, the dispatcher "
                "picks it again: limit it with `when`, or pass automatic=False"
            ) from None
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
forced: list[tuple[str, str]] = []  # an op or family and a name, the innermost first


def _is_among(device: str, names: Sequence[str]) -> bool:
    return device in names or device.partition(":")[0] in names


def serving(device: str) -> list[Variant]:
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
    candidates = [v for v in serving(result.device) if v.op == op]
    if not candidates or _is_empty(result, signatures):
        return None, ""
    for forced_op, name in forced:
        for candidate in candidates:
            if (forced_op, name) == (op, candidate.__name__):
                if not candidate.takes(parameters, signatures):
                    raise _refusal(candidate, result, signatures)
                return candidate, "forced by sw.lab.use"
        if forced_op == FORMS[op].family and name in built_in(forced_op, result.device):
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


def built_in(family: str, device: str) -> dict[str, registry.Variant]:
    return {v.name: v for v in registry.variants(family, device)}


def devices_in_use() -> list[str]:
    return list(dict.fromkeys([CPU, devices.EMULATOR, *devices.in_use()]))


def name_of_op(op: Any, also: Sequence[str] = ()) -> str:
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
    if callable(op) and not getattr(op, "__module__", "").startswith("stridewise"):
        raise TypeError("variant: name the op that the kernel is for, as in @sw.lab.variant('matmul')")
    op_name = name_of_op(op)
    operands = FORMS[op_name].operands
    places = tuple(
        d if re.fullmatch(r"cuda(:[0-9]+)?", str(d)) else resolve(d)
        for d in ([device] if isinstance(device, str) else device)
    )
    if when is not None:
        check_callable(when, "variant")
        if not can_take(when, len(operands)):
            raise TypeError(f"variant: for {op_name}, `when` takes ({', '.join(operands)})")

    def register(kernel: Callable[..., Any]) -> Variant:
        check_callable(kernel, "variant")
        kernel = kernel.kernel if isinstance(kernel, Variant) else kernel
        if not can_take(kernel, 1 + len(operands)):
            raise TypeError(
                f"variant: a kernel for {op_name} takes (out, {', '.join(operands)}), and writes to `out`"
            )
        new = Variant(op_name, name or name_of(kernel), kernel, places, when, automatic)
        if any(new.__name__ in built_in(FORMS[op_name].family, d) for d in devices_in_use()):
            raise ValueError(f"variant: a built-in kernel is called {new.__name__!r}; give another `name`")
        _primitives(op_name)
        added = [(new, place) for place in places]
        replaced = {(op_name, new.__name__, place) for place in places}
        _registered[:] = added + [(v, d) for v, d in _registered if (v.op, v.__name__, d) not in replaced]
        registry.notify()
        return new

    return register
