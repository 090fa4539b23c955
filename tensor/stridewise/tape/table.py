"""The table of gradient rules, by a primitive's family.

A rule is written as formulas whose parameters' names say what they need, and only that is kept alive:

    define("multiply", "x y", x=lambda g, y: g * y, y=lambda g, x: g * x)

The first parameter is the result's gradient. The others name operands, results (`out` by default) or `call`.
A formula returns a new tensor, a view of `g`, a `Patch` or None, and never a saved tensor. The engine sums it
over broadcast axes, and casts it. An operand that a call lacks is None, and `*name` takes all the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from inspect import CO_VARARGS, unwrap
from typing import Any, NamedTuple

from stridewise.dispatch import Primitive
from stridewise.layout import Layout
from stridewise.tape.graph import Pullback

Formula = Callable[..., Any]


class Site(NamedTuple):
    """What all calls with one plan have in common. `needs` tells which operands require a gradient."""

    primitive: Primitive
    parameters: Any
    operands: tuple[Any, ...]  # their signatures
    results: tuple[Layout, ...]
    needs: tuple[bool, ...]

    @property
    def name(self) -> str:
        return self.primitive.name


class Recipe(NamedTuple):
    """`saves` index the operands followed by the results; the pullback gets their values in that order."""

    pullback: Pullback
    saves: tuple[int, ...] = ()
    tracks_all_results: bool = False  # or only the first, the others being by-products for the backward pass


class Rule(NamedTuple):
    """With `keeps_destination`, a primitive that writes to part of its first operand has it as an operand."""

    recipe: Callable[[Site], Recipe]
    keeps_destination: bool = False


RULES: dict[str, Rule] = {}
_MODULES = "stridewise.autograd.rules", "stridewise.nn.gradients"  # which fill it, at first need


def rule_for(family: str, layouts: Sequence[Layout]) -> Rule:
    for module in _MODULES:
        import_module(module)
        if family in RULES:
            break
    if any(layout.element.kind == "c" for layout in layouts):
        return Rule(lambda site: refusal(site, "gradients of complex values are not implemented"), True)
    return RULES.get(family) or Rule(refusal, True)


def pullback(site: Site, run: Callable[[Any, Any], Sequence[Any]]) -> Pullback:
    return Pullback(site.name, run, [x for x, need in zip(site.operands, site.needs, strict=True) if need])


def refusal(site: Site, why: str = "it has no gradient rule") -> Recipe:
    """The op runs, since its result may only be looked at, but no backward pass gets through it."""

    def run(*_: Any) -> Sequence[Any]:
        raise NotImplementedError(
            f"backward: can't differentiate {site.name}: {why}. "
            "Detach its operands, or give it a gradient with sw.autograd.Function"
        )

    return Recipe(pullback(site, run), (), True)


def _bound(
    formula: Formula, site: Site, operands: list[str], results: list[str], saves: list[int]
) -> Formula:
    """A function of the gradient and the saved values. What it reads is added to `saves`."""
    code, count = unwrap(formula).__code__, len(site.operands)
    places: list[int] = []  # in (*saved, None, site)
    for name in code.co_varnames[1 : code.co_argcount + bool(code.co_flags & CO_VARARGS)]:
        if name == "call":
            places.append(-1)
            continue
        if name in results:
            wanted = [count + i for i in [results.index(name)] if i < len(site.results)]
        elif name in operands:
            wanted = [i for i in [operands.index(name)] if i < count]
        else:
            wanted = list(range(operands.index(f"*{name}"), count))
        saves += [i for i in wanted if i not in saves]
        places += [saves.index(i) for i in wanted] if wanted or f"*{name}" in operands else [-2]

    if not places:
        return lambda g, _: formula(g)
    if len(places) == 1 and (only := places[0]) >= 0:
        return lambda g, saved: formula(g, saved[only])

    def run(g: Any, saved: Sequence[Any]) -> Any:
        values = (*saved, None, site)
        return formula(g, *[values[i] for i in places])

    return run


def separately(operands: str, results: str = "out", /, **formulas: Formula) -> Callable[[Site], Recipe]:
    """A formula for each operand that has a gradient."""
    names = operands.split()

    def recipe(site: Site) -> Recipe:
        wanted = [names[min(i, len(names) - 1)] for i, need in enumerate(site.needs) if need]
        if missing := [name for name in wanted if name not in formulas]:
            return refusal(site, f"its operand `{missing[0]}` has no gradient")
        saves: list[int] = []
        steps = [_bound(formulas[name], site, names, results.split(), saves) for name in wanted]
        return Recipe(pullback(site, lambda g, saved: [step(g, saved) for step in steps]), tuple(saves))

    return recipe


def jointly(
    operands: str, results: str, formula: Formula, all_results: bool = False
) -> Callable[[Site], Recipe]:
    """One formula that gives every operand's gradient in turn. With `all_results`, it gets `Parts`."""

    def recipe(site: Site) -> Recipe:
        saves: list[int] = []
        step = _bound(formula, site, operands.split(), results.split(), saves)
        wanted = [i for i, need in enumerate(site.needs) if need]

        def run(g: Any, saved: Sequence[Any]) -> list[Any]:
            found = step(g, saved)
            return [found[i] for i in wanted]

        return Recipe(pullback(site, run), tuple(saves), all_results)

    return recipe


def define(families: str, operands: str, results: str = "out", /, **formulas: Formula) -> None:
    RULES.update(dict.fromkeys(families.split(), Rule(separately(operands, results, **formulas))))


def joint(
    families: str,
    operands: str,
    results: str = "out",
    *,
    all_results: bool = False,
    keeps_destination: bool = False,
) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        rule = Rule(jointly(operands, results, formula, all_results), keeps_destination)
        RULES.update(dict.fromkeys(families.split(), rule))
        return formula

    return register
