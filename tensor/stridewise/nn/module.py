"""`nn.Module`. Parameters, buffers and children are plain attributes, so reading one costs nothing extra."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial, partialmethod
from typing import Any, Self

from stridewise.nn import state
from stridewise.nn.parameter import Parameter
from stridewise.ops import snapshots
from stridewise.tape.leaves import is_parameter
from stridewise.tape.watching import HookHandle
from stridewise.tensor import Tensor


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of layers and models. Subclasses assign `Parameter`s and modules, and define `forward`."""

    training: bool
    _buffers: dict[str, bool]  # whether each is in the state dict
    _pre_hooks: dict[int, Callable[..., Any]]
    _hooks: dict[int, Callable[..., Any]]
    _hook_count = 0

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(training=True, _buffers={}, _pre_hooks={}, _hooks={})
        return module

    def __init__(self) -> None:
        pass

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method; define one")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if not (self._pre_hooks or self._hooks):
            return self.forward(*inputs, **keywords)
        for hook in list(self._pre_hooks.values()):
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*inputs, **keywords)
        for hook in list(self._hooks.values()):
            if (changed := hook(self, inputs, output)) is not None:
                output = changed
        return output

    def _add_hook(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> HookHandle:
        self._hook_count += 1
        hooks[self._hook_count] = hook
        return HookHandle(partial(hooks.pop, self._hook_count, None))

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, inputs)` before each `forward`. It may return new inputs."""
        return self._add_hook(self._pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, inputs, output)` after each `forward`. It may return a new output."""
        return self._add_hook(self._hooks, hook)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not None and is_parameter(vars(self).get(name)) and not is_parameter(value):
            raise TypeError(f"{name} is a parameter; assign an nn.Parameter or None, or .copy_() into it")
        if is_parameter(value) or isinstance(value, Module):
            self._buffers.pop(name, None)
        elif name in self._buffers and not isinstance(value, Tensor | None):
            raise TypeError(f"{name} is a buffer; assign a tensor or None, not {type(value).__name__}")
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._buffers.pop(name, None)

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a name must be a string with no dots, not {name!r}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be a {kind.__name__} or None, not {type(value).__name__}")
        if (existing := getattr(self, name, None)) is not None and not isinstance(existing, kind):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}; choose another name")
        setattr(self, name, value)

    def register_parameter(self, name: str, param: Any) -> None:
        """The same as assigning the attribute."""
        self._register(name, param, Parameter)

    def add_module(self, name: str, module: Module | None) -> None:
        """The same as assigning the attribute."""
        self._register(name, module, Module)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but isn't trained. A persistent one is saved too."""
        self._register(name, tensor, Tensor)
        self._buffers[name] = persistent
        if tensor is not None and not tensor.requires_grad:
            snapshots.unseal(tensor)

    def _children(self) -> list[tuple[str, Module]]:
        """A compiled module stands for the one that it wraps."""
        members = [(name, getattr(x, "__wrapped__", x)) for name, x in vars(self).items()]
        return [(name, x) for name, x in members if isinstance(x, Module)]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one, each once."""
        first_names = {id(module): name for name, module in reversed(self._children())}
        return ((name, module) for name, module in self._children() if first_names[id(module)] == name)

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, by their dotted paths."""
        pending, seen = [(prefix, self)], set()
        while pending:
            path, module = pending.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                pending += [(_dotted(path, name), child) for name, child in reversed(module._children())]

    def _slots(self, prefix: str = "", recurse: bool = True) -> Iterator[state.Slot]:
        """Every place that holds a parameter or a buffer, shared ones as often as they appear."""
        for path, module in self.named_modules(prefix, False) if recurse else [(prefix, self)]:
            own = vars(module)
            for name in [name for name, value in own.items() if is_parameter(value)]:
                yield state.Slot(_dotted(path, name), own, name, True)
            for name, is_saved in module._buffers.items():
                if own[name] is not None and not is_parameter(own[name]):
                    yield state.Slot(_dotted(path, name), own, name, is_saved)

    def _named(
        self, parameters: bool, prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Tensor]]:
        seen = set()
        for slot in self._slots(prefix, recurse):
            if is_parameter(slot.tensor) == parameters and not (once and id(slot.tensor) in seen):
                seen.add(id(slot.tensor))
                yield slot.key, slot.tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each parameter, by its dotted path."""
        return self._named(True, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer, by its dotted path."""
        return self._named(False, prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """`named_children` without the names."""
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        """`named_modules` without the names."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """`named_parameters` without the names."""
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """`named_buffers` without the names."""
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        if (module := dict(self.named_modules(remove_duplicate=False)).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no module at {target!r}")
        return module

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers under PyTorch's keys. They share the module's memory."""
        saved = (slot for slot in self._slots() if slot.is_saved)
        return {prefix + slot.key: slot.tensor if keep_vars else slot.tensor.detach() for slot in saved}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy in tensors, arrays or PyTorch's tensors. If any is wrong, nothing changes.

        Unless `strict`, missing and unexpected keys are only reported. `assign` keeps the given tensors.
        """
        saved = [slot for slot in self._slots() if slot.is_saved]
        return state.load(type(self).__name__, saved, state_dict, strict, assign)

    def to(self, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Self:
        """Move parameters and buffers, and cast those that are floats. A lone argument may be either."""
        state.convert(list(self._slots()), device, dtype, non_blocking)
        return self

    float, double = partialmethod(to, "float32"), partialmethod(to, "float64")
    half, bfloat16 = partialmethod(to, "float16"), partialmethod(to, "bfloat16")

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """`to("cuda")`, or to the GPU with this index."""
        return self.to("cuda" if device is None else f"cuda:{device}")

    def train(self, mode: bool = True) -> Self:
        """Set `training`, which dropout and batch norm look at, here and below."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop each parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.fill_(0)

    def extra_repr(self) -> str:
        """The module's own settings, for its `repr`."""
        plain = bool | int | float | str | tuple
        settings = ((k, v) for k, v in vars(self).items() if k[0] != "_" and k != "training")
        return ", ".join(f"{name}={value!r}" for name, value in settings if isinstance(value, plain))

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._children()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(
            {
                name: x.copy() if name in vars(twin) and type(x) is dict else x
                for name, x in vars(self).items()
            }
        )
        return twin
