"""The jumps in a system's equations, and the system by which the integrator steps from one to the next."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product

import sympy

from parinv.dynamics.system import TIME, Binding, Expression, Part, System

# The spaces keep these apart from the user's names.
_CLOCK, _PACE = "the clock", "the pace"


def with_signs(expression: Expression) -> Expression:
    """With the other ways to write a switch, such as x/abs(x) and sign(max(x, 0)), put in terms of sign(x)."""
    expression = expression.replace(lambda part: part.is_Mul, _cancelled)
    return expression.replace(
        lambda part: isinstance(part, sympy.sign) and _is_ramp(part.args[0]),
        lambda part: _as_multiple(part.args[0])[0],
    )


def switched(system: System) -> System | None:
    """The system that events.h integrates, or None if no equation jumps.

    The side of each switch takes the place of its sign. Rates are multiplied by a pace, which shortens a step for each
    path by itself, and the inputs and the time are states, which keep that pace. So the derivatives in the time of an
    event are those in a state like any other.

    Its states are the system's, the inputs, the time, the sides, and the pace. Its last parameters are the inputs'
    slopes.
    """
    smooth = [part for part in system.parts if not _has_sign(part)]
    signed = [_written_out(part, copy) for part in system.parts if _has_sign(part) for copy in part.copies]
    moving = {*system.unknowns, *system.inputs, TIME}
    terms = [term for part in signed for term in part.equations.values()]
    found = dict.fromkeys(_oriented(each)[1] for term in terms for each in _jumps(term) if _names(each) & moving)
    if not found:
        return None
    sides = {argument: sympy.Symbol(f"side {number}") for number, argument in enumerate(found)}
    parts = smooth + [Part(_with_sides(part.equations, sides), _with_sides(part.outputs, sides)) for part in signed]
    slopes = {name: f"slope of {name}" for name in system.inputs}
    drift = Part({_CLOCK: sympy.S.One} | {name: sympy.Symbol(slope) for name, slope in slopes.items()})
    states = [*system.states, *system.inputs, _CLOCK, *map(str, sides.values()), _PACE]
    guards = [_on_sides(argument, sides) for argument in sides] + [sympy.Symbol(TIME)]
    return replace(
        system,
        parts=[_paced(part, set(states)) for part in (*parts, drift)],
        states=states,
        parameters=[*system.parameters, *slopes.values()],
        inputs=[f"{name} at the steps" for name in system.inputs],
        guards=[guard.xreplace({sympy.Symbol(TIME): sympy.Symbol(_CLOCK)}) for guard in guards],
    )


def _is_ramp(expression: Expression) -> bool:
    if not isinstance(expression, sympy.Max | sympy.Min):
        return False
    return len(expression.args) == 2 and any(argument.is_zero for argument in expression.args)


def _is_corner(expression: Expression) -> bool:
    """Whether it is abs(x), sqrt(x^2), max(x, 0) or min(x, 0)."""
    if expression.is_Pow and expression.base.is_Pow:
        return bool((abs(expression.exp) - 0.5).is_zero and (expression.base.exp - 2).is_zero)
    return isinstance(expression, sympy.Abs) or _is_ramp(expression)


def _as_multiple(corner: Expression) -> tuple[Expression, Expression]:
    """A function of sign(x), and the x that it multiplies to make the corner. For a ramp it is also the ramp's sign."""
    if _is_ramp(corner):
        [argument] = (each for each in corner.args if not each.is_zero)
        return (sympy.sign(argument) + (1 if isinstance(corner, sympy.Max) else -1)) / 2, argument
    argument = corner.base.base if corner.is_Pow else corner.args[0]
    return sympy.sign(argument), argument


def _cancelled(term: Expression) -> Expression:
    """A product, in which a ratio that depends only on which side of a corner it is taken has become that."""
    factors = list(term.args)
    divisors = [each for each in factors if each.is_Pow and each.exp.is_Number and each.exp < 0]
    for above, divisor in product(factors, divisors):
        if above is divisor or above.free_symbols != divisor.free_symbols:
            continue
        below = divisor.base**-divisor.exp
        for corner in filter(_is_corner, (*sympy.preorder_traversal(above), below)):
            factor, argument = _as_multiple(corner)
            side = sympy.Dummy()
            opened = {corner: factor.xreplace({sympy.sign(argument): side}) * argument}
            if isinstance(corner, sympy.Min):
                opened[corner] *= -1
            ratio = sympy.cancel(sympy.nsimplify(above.xreplace(opened) / below.xreplace(opened), rational=True))
            if ratio.free_symbols == {side}:
                rest = sympy.Mul(*(each for each in factors if each is not above and each is not divisor))
                return with_signs(rest) * _blended(ratio, side).xreplace({side: sympy.sign(argument)})
    return term


def _has_sign(part: Part) -> bool:
    terms = (*part.equations.values(), *part.outputs.values())
    return any(sympy.sympify(term, strict=True).has(sympy.sign) for term in terms)


def _names(expression: Expression) -> set[str]:
    return {symbol.name for symbol in sympy.sympify(expression, strict=True).free_symbols}


def _written_out(part: Part, copy: Binding) -> Part:
    """One copy of a part, in the system's names."""

    def meaning(name: str) -> Expression:
        bound = copy.get(name, name)
        return sympy.Symbol(bound) if isinstance(bound, str) else sympy.Float(bound)

    def written(terms: Mapping[str, Expression]) -> dict[str, Expression]:
        sums: dict[str, Expression] = {}
        for name, given in terms.items():
            term = sympy.sympify(given, strict=True)
            if isinstance(row := copy.get(name, name), str):
                sums[row] = sums.get(row, 0) + term.xreplace({each: meaning(each.name) for each in term.free_symbols})
        return sums

    return Part(written(part.equations), written(part.outputs))


def _oriented(argument: Expression) -> tuple[int, Expression]:
    """A sign and an argument that is the same for all multiples of this one, so that they make one switch."""
    terms = [term.as_coeff_Mul() for term in sympy.Add.make_args(argument)]
    # Dividing by a threshold would round it.
    factor, _ = min(terms, key=lambda term: (term[1].is_number, sympy.default_sort_key(term[1])))
    return int(sympy.sign(factor)), sympy.Add(*(sympy.Float(float(a) / float(factor)) * rest for a, rest in terms))


def _vanishes(factor: Expression, argument: Expression) -> bool:
    """Whether it plainly is zero where the argument is."""
    if factor.is_number:
        return False
    if _oriented(factor)[1] == _oriented(argument)[1]:
        return True
    if factor.is_Pow:
        return not factor.exp.could_extract_minus_sign() and _vanishes(factor.base, argument)
    return (factor.is_Mul or isinstance(factor, sympy.Abs)) and any(_vanishes(each, argument) for each in factor.args)


def _is_harmless(factor: Expression, term: Expression) -> bool:
    """Whether it is a sign that makes no jump in this term, as in sign(h) sqrt(abs(h))."""
    if not (term.is_Mul and isinstance(factor, sympy.sign)):
        return False
    has_pole = any(each.is_Pow and _vanishes(1 / each, factor.args[0]) for each in term.args)
    return not has_pole and _vanishes(term, factor.args[0])


def _jumps(expression: Expression) -> Iterator[Expression]:
    """The arguments of the signs at which it jumps."""
    if isinstance(expression, sympy.sign):
        yield expression.args[0]
    for each in expression.args:
        yield from _jumps(each.args[0] if _is_harmless(each, expression) else each)


def _with_sides(terms: Mapping[str, Expression], sides: Mapping[Expression, Expression]) -> dict[str, Expression]:
    return {name: _on_sides(term, sides) for name, term in terms.items()}


def _on_sides(expression: Expression, sides: Mapping[Expression, Expression]) -> Expression:
    def replaced(part: Expression) -> Expression:
        if not part.has(sympy.sign):
            return part
        if isinstance(part, sympy.sign):
            orientation, argument = _oriented(part.args[0])
            if argument in sides:
                return orientation * sides[argument]
        return part.func(*(each if _is_harmless(each, part) else replaced(each) for each in part.args))

    expression = replaced(expression)
    for side in sorted(expression.free_symbols & set(sides.values()), key=str):
        expression = _blended(expression, side)
    return expression


def _blended(expression: Expression, side: Expression) -> Expression:
    """The same at a side of ±1 and linear between, where it is then the mean over a switch that chatters."""
    holders = [each for each in expression.args if each.has(side)]
    if not holders:
        return expression
    if expression.is_Add or (expression.is_Mul and len(holders) == 1):
        return expression.func(*(_blended(each, side) for each in expression.args))
    above, below = (expression.xreplace({side: sympy.Integer(value)}) for value in (1, -1))
    return (1 + side) / 2 * above + (1 - side) / 2 * below


def _paced(part: Part, states: Collection[str]) -> Part:
    """With the clock for the time, and the pace as a factor of each term of a rate."""
    names = set().union(*map(_names, (*part.equations.values(), *part.outputs.values())))
    copies: list[Binding] = [
        {
            **copy,
            **{name: _CLOCK for name in names if copy.get(name, name) == TIME},
            **{f"pace of {row}": _PACE if copy.get(row, row) in states else 1.0 for row in part.equations},
        }
        for copy in part.copies
    ]
    return Part(
        {row: sympy.Symbol(f"pace of {row}") * term for row, term in part.equations.items()}, part.outputs, copies
    )
