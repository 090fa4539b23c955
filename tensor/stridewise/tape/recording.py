"""The runners of keys with tracked layouts. Each wraps the plain runner, and is specialised once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stridewise.dispatch import Primitive, Runner, hooked
from stridewise.layout import Layout, TrackedLayout
from stridewise.runners import assemble
from stridewise.tape import aliases
from stridewise.tape.aliases import node_of
from stridewise.tape.graph import CUT, Node, is_differentiable, part_of, track, version_of
from stridewise.tape.leaves import detach
from stridewise.tape.modes import no_grad, state
from stridewise.tape.table import Recipe, Site, rule_for

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_NEVER_RECORDED = {"detach", "empty", "item", "check_indices"}


def recording(primitive: Primitive, key: tuple[Any, ...], plain: tuple[Any, ...], run: Runner) -> Runner:
    if primitive.family in _NEVER_RECORDED:
        return run
    found = primitive.rule(*plain).result
    if found is None:
        return _refusing_export(primitive.name, run)
    results = found if isinstance(found, tuple) else (found,)
    if not any(map(is_differentiable, results)):
        return run
    rule = rule_for(primitive.family, [x for x in (*plain[1:], *results) if isinstance(x, Layout)])
    skipped = int(primitive.writes_first and not rule.keeps_destination)
    needs = tuple(type(x) is TrackedLayout for x in key[1 + skipped :])
    site = Site(primitive, plain[0], plain[1 + skipped :], results, needs)
    recipe = rule.recipe(site)
    if primitive.writes_first:
        return _writing(site, recipe, run, skipped)
    return _several(site, recipe, run) if isinstance(found, tuple) else _single(site, recipe, run)


def _refusing_export(name: str, run: Runner) -> Runner:
    def export(*operands: Any) -> Any:
        if state.is_enabled:
            raise RuntimeError(
                f"{name}: the tensor requires a gradient, which another library would lose; "
                "call .detach() on it first"
            )
        return run(*operands)

    return export


def _positions(site: Site, recipe: Recipe) -> tuple[list[int], list[int], list[int]]:
    """Of the tracked operands; and among the saved values, of the tensors and of the results."""
    signatures = site.operands + site.results
    return (
        [i for i, need in enumerate(site.needs) if need],
        [at for at, i in enumerate(recipe.saves) if isinstance(signatures[i], Layout)],
        [at for at, i in enumerate(recipe.saves) if i >= len(site.operands)],
    )


def _alias(result: Tensor) -> Tensor:
    """A node that kept its own result would be a cycle."""
    return detach(result) if hooked else assemble(result._layout.plain, result._storage, result._address)


def _cut_off(view: Tensor, base: Tensor) -> None:
    if type(base._node) is Node:
        view._node, view._layout = Node(CUT, (base._node,)), view._layout.tracked


def _single(site: Site, recipe: Recipe, run: Runner) -> Runner:
    """The common case, with its loops kept plain: in Python 3.11 each comprehension is a call."""
    (pullback, saves, _), (tracked, tensors, kept_results) = recipe, _positions(site, recipe)
    twin, layout = site.results[0].tracked, site.results[0]

    def record(*operands: Any) -> Any:
        result = run(*operands)
        if not state.is_enabled:
            if (base := result._base) is not None and type(base._layout) is TrackedLayout:
                _cut_off(result, base)
            return result
        edges = []
        for i in tracked:
            edge = operands[i]._node
            edges.append(edge if edge.origin is None else node_of(operands[i]))
        if saves:
            values = (*operands, _alias(result)) if kept_results else operands
            saved, versions = [], []
            for i in saves:
                saved.append(values[i])
            for at in tensors:
                storage = saved[at]._storage
                versions.append((storage, storage.writes) if storage.is_writeable else version_of(saved[at]))
            node = Node(pullback, edges, saved, versions)
        else:
            node = Node(pullback, edges)
        if (base := result._base) is not None:
            if type(base._layout) is TrackedLayout:
                if type(edge) is Node and edge.pullback is CUT:
                    node.pullback = CUT
                else:
                    node.origin = base._node
            else:  # of a temporary, or of a leaf that has since been frozen
                result._base = None
        result._node = node
        result._layout = twin if result._layout is layout else result._layout.tracked
        return result

    return record


def _several(site: Site, recipe: Recipe, run: Runner) -> Runner:
    tracked, tensors, kept_results = _positions(site, recipe)

    def record(*operands: Any) -> Any:
        results = run(*operands)
        if not state.is_enabled:
            return results
        values = (*operands, *results)
        saved = [_alias(values[i]) if at in kept_results else values[i] for at, i in enumerate(recipe.saves)]
        edges = [node_of(operands[i]) for i in tracked]
        node = Node(recipe.pullback, edges, saved, [version_of(saved[at]) for at in tensors])
        for position, result in enumerate(results if recipe.tracks_all_results else results[:1]):
            if is_differentiable(result._layout):
                result._base = None
                track(result, part_of(node, position) if recipe.tracks_all_results else node)
        return results

    return record


def _writing(site: Site, recipe: Recipe, run: Runner, skipped: int) -> Runner:
    tracked, tensors, kept_results = _positions(site, recipe)

    def record(*operands: Any) -> Any:
        if not state.is_enabled:
            return run(*operands)
        destination, inputs = operands[0], operands[skipped:]
        base = aliases.base_for_writing(destination, site.name)
        edges = [node_of(inputs[i]) for i in tracked]
        saved: list[Any] = [None if at in kept_results else inputs[i] for at, i in enumerate(recipe.saves)]
        with no_grad():  # an overlap makes the runner call other primitives
            for at in tensors:
                if at not in kept_results and version_of(saved[at])[0] is destination._storage:
                    saved[at] = saved[at].clone()  # the write would destroy it
            result = run(*operands)
        for at in kept_results:
            saved[at] = _alias(destination)
        node = Node(recipe.pullback, edges, saved, [version_of(saved[at]) for at in tensors])
        aliases.rewrite(destination, base, node)
        return result

    return record
