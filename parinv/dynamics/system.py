"""Equations as symbols: d state / dt = its equation, and 0 = the equation of each algebraic variable.

An equation is the sum of the terms that the system's parts add to it. A part is written once and may have many copies,
which share its compiled code, so that a network costs no more to compile than one of each of its devices.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import sympy

from parinv.base.errors import InputError

TIME = "t"
Expression = Any
"""A SymPy expression or a number. Symbols are told apart by name alone."""
Binding = Mapping[str, str | float]

_WRITTEN_OUT = 40
"""Past this many equations, terms of the same shape become copies of one part."""


@dataclass(frozen=True)
class Part:
    """Terms of equations and of outputs, in local names."""

    equations: Mapping[str, Expression] = field(default_factory=dict)
    """The term added to the equation of each variable."""
    outputs: Mapping[str, Expression] = field(default_factory=dict)
    """The term added to each output. Terms of outputs that the system does not list are left out."""
    copies: Sequence[Binding] = ({},)
    """For each copy, the system's name or the number that a local name stands for; by default, itself.

    A term for the equation of a variable that is bound to a number is left out.
    """


@dataclass(frozen=True)
class System:
    """A semi-explicit DAE of index 1. Expressions may also use the time, `t`."""

    parts: Sequence[Part]
    states: Sequence[str]
    algebraic: Sequence[str] = ()
    parameters: Sequence[str] = ()
    """What derivatives are taken in."""
    inputs: Sequence[str] = ()
    """Series, known or random, that vary linearly within a step."""
    held: Sequence[str] = ()
    """Series that keep their value through a step. Where one jumps, the algebraic variables are solved again."""
    outputs: Sequence[str] = ()
    """Outputs of the parts, or any variable."""
    constants: Mapping[str, float] = field(default_factory=dict)
    """Known numbers. Changing one needs no compilation."""
    guards: Sequence[Expression] = ()
    """What the integrator watches for events. `switched` sets them."""

    def __post_init__(self) -> None:
        for name, count in Counter([*self.variables, *self.constants]).items():
            if count > 1:
                raise InputError(f"the name '{name}' has two meanings" + (": it is the time" if name == TIME else ""))

    @classmethod
    def of_equations(
        cls,
        rates: Mapping[Any, Expression],
        constraints: Mapping[Any, Expression] | None = None,
        outputs: Mapping[Any, Expression] | None = None,
        *,
        parameters: Sequence[Any] = (),
        inputs: Sequence[Any] = (),
        held: Sequence[Any] = (),
        constants: Mapping[Any, float] | None = None,
    ) -> Self:
        """A system written out in full. Keys are symbols or their names; with no `outputs`, every unknown is one."""
        rates, constraints, outputs = _by_name(rates), _by_name(constraints), _by_name(outputs)
        equations = {**rates, **constraints}
        parts = _folded(equations) if len(equations) > _WRITTEN_OUT else [Part(equations)]
        return cls(
            [*parts, Part(outputs=outputs)],
            list(rates),
            list(constraints),
            parameters=list(map(str, parameters)),
            inputs=list(map(str, inputs)),
            held=list(map(str, held)),
            outputs=list(outputs or equations),
            constants=_by_name(constants),
        )

    @property
    def unknowns(self) -> list[str]:
        return [*self.states, *self.algebraic]

    @property
    def series(self) -> list[str]:
        return [*self.inputs, *self.held]

    @property
    def variables(self) -> list[str]:
        """In the order in which compiled code holds them."""
        return [*self.unknowns, *self.parameters, *self.series, TIME]


def non_windup(rate: Expression, state: Expression, low: Expression, high: Expression, step: float) -> Expression:
    """The rate of a state that stops at its limits, and leaves them as soon as `rate` turns back.

    It closes on a limit within about one time `step`. It is continuous, which Newton's method needs.
    """
    return sympy.Max(sympy.Min(rate, (high - state) / step, evaluate=False), (low - state) / step, evaluate=False)


def _by_name(table: Mapping[Any, Any] | None) -> dict[str, Any]:
    return {str(key): value for key, value in (table or {}).items()}


def _folded(equations: Mapping[str, Expression]) -> list[Part]:
    """One part for each shape of term, such as number × sin(name − name)."""
    copies: defaultdict[Expression, list[Binding]] = defaultdict(list)
    for name, equation in equations.items():
        for term in sympy.Add.make_args(sympy.sympify(equation, strict=True)):
            binding: dict[str, str | float] = {"row": name}
            copies[_shape(term, binding)].append(binding)
    return [Part({"row": shape}, copies=bindings) for shape, bindings in copies.items()]


def _shape(term: Expression, binding: dict[str, str | float]) -> Expression:
    """The term with a numbered name, entered in `binding`, in place of each of its names and numbers."""
    if term.is_Symbol or term.is_Number:
        name = f"_{len(binding)}"
        binding[name] = term.name if term.is_Symbol else float(term)
        return sympy.Symbol(name)
    if term.is_Pow and term.exp.is_Number:
        return _shape(term.base, binding) ** term.exp
    return term.func(*(_shape(argument, binding) for argument in term.args))
