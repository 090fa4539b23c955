"""The hook that turns primitives into nodes. It computes nothing: its tensors have layouts but no data."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakSet

from stridewise import constants, dispatch, forms, runners
from stridewise.compiler import lowering
from stridewise.compiler.errors import ValueNeeded, at_users_line
from stridewise.compiler.floats import Arithmetic, untraced
from stridewise.compiler.graph import Buffer, Graph, Kind, Ref, fills_buffer, temporary, view_of
from stridewise.compiler.passes.folding import constant_buffers, evaluated
from stridewise.custom.guards import Guards
from stridewise.dispatch import NO_DATA, Call
from stridewise.layout import Layout
from stridewise.memory import Storage
from stridewise.ops import exchange, host
from stridewise.tape.graph import version_of
from stridewise.tape.leaves import history_of, is_leaf
from stridewise.tensor import Tensor


class TracedStorage(Storage):
    """A tensor's offset in the buffer is its address less `start`. After the trace, `owner` has the data."""

    __slots__ = ("__weakref__", "buffer", "layout", "origin", "start", "uncounted")
    uncounted: int

    def __init__(self, buffer: Buffer, layout: Layout, origin: int, offset: int) -> None:
        super().__init__(None)
        self.buffer, self.layout, self.origin, self.start = buffer, layout, origin, origin - offset


class _SettledArgument(TracedStorage):
    """The tape may hold an argument's traced storage, and must notice later writes to the real one."""

    __slots__ = ()

    @property
    def writes(self) -> int:  # type: ignore[override]
        return int(self.owner.writes + self.uncounted)


class _ExpiredLayout(Layout):
    """Of a tensor that outlived a failed trace. No plan can be made for it."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in ("device", "strides"):
            raise RuntimeError("this tensor has no values: sw.compile made it in a call that then failed")
        return super().__getattribute__(name)


def _root(storage: Storage) -> Storage:
    while not (storage.is_writeable or type(storage) is constants.ConstantStorage):
        if not isinstance(storage.owner, Storage):
            break
        storage = storage.owner
    return storage


class Tracer:
    def __init__(self, is_model: bool) -> None:
        self.graph = Graph([], [], [], is_model)
        self.arithmetic = Arithmetic()
        self.captured: dict[int, Tensor] = {}
        self.shared: set[Buffer] = set()  # of arrays that the function itself wrapped
        self._arrays: dict[int, Guards] = {}  # on their contents, which the program reads after the trace
        self._has_changed_array = False
        self._buffers: dict[Storage, Buffer] = {}
        self._made: WeakSet[TracedStorage] = WeakSet()
        self._count = 0
        self._overwritten: dict[int, tuple[Tensor, Any]] = {}  # captured tensors, with their first histories

    def _stand_in(self, buffer: Buffer, layout: Layout, offset: int = 0) -> Tensor:
        self._count += 1
        storage = TracedStorage(buffer, layout, self._count * NO_DATA * 2, offset)
        self._made.add(storage)
        return runners.assemble(layout, storage, storage.origin)

    def argument(self, layout: Layout) -> tuple[Buffer, Tensor]:
        buffer = Buffer(Kind.ARGUMENT, layout.device, layout)
        return buffer, self._stand_in(buffer, layout)

    def ref(self, x: Tensor) -> Ref:
        storage: Any = _root(x._storage)
        if x._address >= NO_DATA:
            if storage not in self._made:
                raise at_users_line(ValueNeeded("this tensor belongs to another thread's call of sw.compile"))
            return view_of(storage.buffer, x._layout, x._address - storage.start)
        if storage not in self._buffers:
            kind = Kind.CONSTANT if type(storage) is constants.ConstantStorage else Kind.CAPTURED
            self._buffers[storage] = Buffer(kind, x._layout.device, None, storage)
        return view_of(self._buffers[storage], x._layout, x._address)

    def own_ref(self, x: Tensor) -> Ref:
        """For a tensor that is written or handed out. One made of a Python list is copied only now."""
        storage = _root(x._storage)
        if isinstance(storage, TracedStorage):
            self.make_own(storage)
        return self.ref(x)

    def make_own(self, storage: TracedStorage) -> Ref:
        if storage.buffer.kind is Kind.CONSTANT:
            source = view_of(storage.buffer, storage.layout, storage.origin - storage.start)
            storage.buffer = Buffer(Kind.TEMPORARY, storage.layout.device, storage.layout)
            storage.start = storage.origin
            self.graph.nodes += lowering.copied("asarray", source, view_of(storage.buffer, storage.layout))
        return view_of(storage.buffer, storage.layout)

    def __call__(self, call: Call, proceed: Callable[[], Any]) -> Any:
        primitive, key, operands = call
        if self.arithmetic.count:
            key = untraced(key[0]), *key[1:]
        for x in operands:
            if type(x) is Tensor and x._address < NO_DATA and not constants.is_constant(x):
                self.captured[id(x)] = x
        plan = primitive.rule(*key)
        if plan.form is forms.Plain.VIEW:
            return plan.bind().run(*operands)
        if primitive is host.own and (x := constants.frozen(proceed()))._layout.size:
            return self._stand_in(self.ref(x).buffer, x._layout, x._address)
        if primitive in (host.own, host.share, exchange.share):
            self.shared.add(self.ref(x := proceed()).buffer)
            if primitive is host.share and not self.graph.is_model:
                self._note_array(operands[0])
            return x
        if plan.result is None and primitive.writes_first:  # a user's GPU kernel may write to any operand
            outputs = tuple([self._written(x, "") for x in operands if type(x) is Tensor])
            return self._record(primitive, key, None, operands, outputs)
        if plan.form is forms.Plain.SIZED_BY_DATA or (plan.result is None and not plan.form):
            return self._from_values(call)
        if primitive.writes_first:
            self._write(primitive, key, plan.form, operands)
            return operands[0]
        layouts = plan.result if isinstance(plan.result, tuple) else [plan.result] if plan.result else []
        if isinstance(plan.form, forms.Product) and self.graph.is_model:
            layouts = [plan.form.best]
        results = [self._stand_in(Buffer(Kind.TEMPORARY, x.device, x), x) for x in layouts]
        self._record(primitive, key, plan.form, operands, tuple(map(self.ref, results)))
        return tuple(results) if isinstance(plan.result, tuple) else results[0] if results else None

    def _note_array(self, array: Any) -> None:
        guards = self._arrays.setdefault(id(array), Guards())
        self._has_changed_array |= not guards.hold()
        guards.contents(array)

    def has_changed_array(self) -> bool:
        return self._has_changed_array or not all(x.hold() for x in self._arrays.values())

    def _operands(self, operands: tuple[Any, ...]) -> list[Any]:
        return [self.ref(x) if type(x) is Tensor else self.arithmetic.operand(x) for x in operands]

    def _record(self, primitive: Any, key: Any, form: Any, operands: Any, outputs: tuple[Ref, ...]) -> None:
        self.graph.nodes += lowering.lowered(primitive, key, form, self._operands(operands), outputs)

    def _written(self, x: Tensor, op: str) -> Ref:
        if op and x._layout.overlaps_itself:
            raise runners.overlapping_destination(op, x._layout)
        if op and not x._storage.is_writeable:
            raise runners.read_only_destination(op, x)
        x._storage.writes += 1
        if x._address < NO_DATA:
            self._overwritten.setdefault(id(x), (x, history_of(x)))
        return self.own_ref(x)

    def has_recorded_write(self) -> bool:
        """Whether a captured tensor has gained a history, which only the tape could give it again."""
        return any(not is_leaf(x) and history_of(x) is not before for x, before in self._overwritten.values())

    @contextmanager
    def writes_counted(self) -> Iterator[None]:
        """For the first run. The trace has counted its writes to captured tensors, in step with the tape."""
        counts = [version_of(x) for x, _ in self._overwritten.values()]
        yield
        for storage, writes in counts:
            storage.writes = writes

    def _write(self, primitive: Any, key: Any, form: Any, operands: tuple[Any, ...]) -> None:
        """A temporary that is overwritten whole becomes a new buffer, which fusion can then do without."""
        out, inputs = self._written(operands[0], primitive.name), self._operands(operands)
        if isinstance(form, forms.Map) and fills_buffer(out):
            storage: Any = operands[0]._storage
            storage.buffer = Buffer(Kind.TEMPORARY, out.buffer.device, out.buffer.layout)
            out = out._replace(buffer=storage.buffer)
        self.graph.nodes += lowering.lowered(primitive, key, form, inputs, (out,))

    def _from_values(self, call: Call) -> Any:
        """Python may see only those values that are the same at every replay."""
        known = None

        def with_data(x: Any) -> Tensor:
            nonlocal known
            ref = self.ref(x) if type(x) is Tensor else None
            if ref and ref.buffer.kind is Kind.CONSTANT:
                return runners.assemble(ref.layout, ref.buffer.storage, ref.offset)
            known = constant_buffers(self.graph) if known is None else known
            if not ref or ref.buffer not in known:
                raise at_users_line(_value_needed(call))
            whole = constants.frozen(evaluated(self.graph.nodes, ref.buffer))
            return runners.assemble(ref.layout, whole._storage, whole._address + ref.offset)

        result = call.bind().run(*map(with_data, call.operands))
        if type(result) is tuple:
            return tuple(map(self._constant, result))
        return self._constant(result) if type(result) is Tensor else result

    def _constant(self, x: Tensor) -> Tensor:
        return self._stand_in(self.ref(x := constants.frozen(x)).buffer, x._layout, x._address)

    def survivors(self, must_be_exact: bool) -> list[TracedStorage]:
        """The storage of tensors that something outside the trace still holds, or perhaps only a cycle."""
        for generation in (0, 1, 2) if must_be_exact else (0, 1):  # the oldest takes long
            if self._made:
                gc.collect(generation)
        return list(self._made)

    def constant_values(self) -> dict[TracedStorage, Tensor]:
        """Of a failed trace's tensors, those that need no argument, such as a table that it has cached."""
        nodes, known, made = self.graph.nodes, constant_buffers(self.graph), list(self._made)
        values = {x: evaluated(nodes, x.buffer) for x in made if x.buffer in known and x.buffer.layout}
        for x in made:
            if x.buffer.kind is Kind.CONSTANT:
                source = view_of(x.buffer, x.layout, x.origin - x.start)
                values[x] = evaluated(
                    lowering.copied("asarray", source, copy := temporary(x.layout)), copy.buffer
                )
        return values

    def settle(self, values: Mapping[TracedStorage, Tensor]) -> None:
        """Gives the surviving tensors their data. Those that get none raise an error when they are used."""
        if not self._made:
            return
        for x in _all_tensors():
            if x._address >= NO_DATA and (storage := _root(x._storage)) in self._made:
                assert isinstance(storage, TracedStorage)
                if (value := values.get(storage)) is None:
                    x._layout = _ExpiredLayout(x.shape, x._layout.strides, x._layout.element, x.device)
                    continue
                x._address += value._address - storage.origin
                storage.owner = value._storage
                if storage.buffer.kind is Kind.ARGUMENT and x._storage is storage:
                    x._storage = value._storage
        for storage, value in values.items():
            if storage.buffer.kind is Kind.ARGUMENT:
                storage.owner = _root(value._storage)
                storage.uncounted, storage.__class__ = storage.writes - storage.owner.writes, _SettledArgument
        self._made.clear()


def _all_tensors() -> list[Tensor]:
    """In one call of C code: another thread's `tuple(generator)` fails while a list holds its tuple."""
    referrers = chain.from_iterable(map(gc.get_referrers, [Tensor]))
    return list(filter(partial(type.__instancecheck__, Tensor), referrers))


def _value_needed(call: Call) -> ValueNeeded:
    name = call.primitive.name
    if name in ("select", "unique"):
        return ValueNeeded(
            "sw.compile can't trace a mask index, nonzero or unique, because the result's shape depends on "
            "values. Keep the shape with sw.where, or select outside the compiled function"
        )
    why = "a branch on it, .item() or float()" if name == "item" else f"{name}, printing or a library call"
    return ValueNeeded(
        f"sw.compile traces without data, so Python can't read a tensor's value here, as {why} does. "
        "Choose with sw.where, or read the value outside the compiled function"
    )


def is_tracing() -> bool:
    return any(type(hook) is Tracer for hook in dispatch.current_hooks())
