"""The terms in which devices are declared. A unit is a machine with its exciter and its governor."""

from collections.abc import Collection
from typing import NamedTuple

import sympy
from sympy import Symbol

from parinv.dynamics import non_windup
from parinv.dynamics.system import Expression

Limits = tuple[Expression, Expression]


class Phasor(NamedTuple):
    real: Expression
    imag: Expression

    @property
    def magnitude(self) -> Expression:
        return sympy.sqrt(self.real**2 + self.imag**2)

    def plus(self, other: "Phasor") -> "Phasor":
        return Phasor(self.real + other.real, self.imag + other.imag)

    def times(self, real: Expression, imag: Expression = 0) -> "Phasor":
        return Phasor(self.real * real - self.imag * imag, self.real * imag + self.imag * real)

    def to_rotor(self, angle: Expression) -> "Phasor":
        """Its d and q parts, for a q axis at this angle."""
        return self.times(sympy.sin(angle), sympy.cos(angle))

    def to_network(self, angle: Expression) -> "Phasor":
        return self.times(sympy.sin(angle), -sympy.cos(angle))


class Unit:
    """Collects equations in local names, on the machine's base. `unit.H` is the parameter H, or 0 if it is among the
    `zeros`: those whose value of 0 takes a block away.

    Every block is told its value at rest, as an expression in the parameters and the power flow.
    """

    voltage = Phasor(Symbol("vr"), Symbol("vi"))
    voltage_at_rest = Phasor(Symbol("vr0"), Symbol("vi0"))
    current_at_rest = Phasor(Symbol("ir0"), Symbol("ii0"))
    field, torque = Symbol("field"), Symbol("torque")
    """What the machine takes from its exciter and its governor. It defines `field0` and `torque0`, their rest."""

    def __init__(self, zeros: Collection[str]) -> None:
        self._zeros = zeros
        self.rest: dict[str, Expression] = {}
        """Of each state and constant, each in terms of those before it."""
        self.rates: dict[str, Expression] = {}
        self.limited: dict[str, tuple[Expression, Expression, Expression]] = {}
        """The lower limit, value and upper limit of signals at rest. NAME_below and NAME_above widen them."""

    def __getattr__(self, name: str) -> Expression:
        return sympy.S.Zero if name in self._zeros else Symbol(name)

    def at_rest(self, name: str, value: Expression) -> Expression:
        """A constant, worked out once; or a state that starts there, if it is then given a rate."""
        self.rest[name] = sympy.sympify(value, strict=True)
        return Symbol(name)

    def lag(
        self, name: str, signal: Expression, time: Expression, rest: Expression, limits: Limits | None = None
    ) -> Expression:
        """1/(1 + s time), with limits that do not wind up."""
        if limits:
            self.limited[name] = limits[0], rest, limits[1]
            limits = limits[0] - Symbol(f"{name}_below"), limits[1] + Symbol(f"{name}_above")
        if time == 0:
            return larger(sympy.Min(signal, limits[1], evaluate=False), limits[0]) if limits else signal
        state = self.at_rest(name, rest)
        rate = (signal - state) / time
        self.rates[name] = non_windup(rate, state, *limits, self.step) if limits else rate
        return state

    def lead_lag(
        self, name: str, signal: Expression, lead: Expression, lag: Expression, rest: Expression
    ) -> Expression:
        """(1 + s lead)/(1 + s lag)"""
        state = self.lag(name, signal, lag, rest)
        return signal if lag == 0 else state + lead / lag * (signal - state)

    def washout(
        self, name: str, signal: Expression, gain: Expression, time: Expression, rest: Expression
    ) -> Expression:
        """s gain/(1 + s time)"""
        return 0 if gain == 0 else gain / time * (signal - self.lag(name, signal, time, rest))

    def saturation(self, name: str, *points: tuple[Expression, Expression]) -> "Saturation":
        """Through two points (x, S(x)). There is none if any of these numbers is 0."""
        (x1, s1), (x2, s2) = points
        if x1 * s1 * x2 * s2 == 0:
            return Saturation(0, 0)
        ratio = sympy.sqrt(s1 * x1 / (s2 * x2))
        knee = self.at_rest(f"{name}_knee", (x1 - ratio * x2) / (1 - ratio))
        return Saturation(knee, self.at_rest(f"{name}_gain", s2 * x2 / (x2 - knee) ** 2))


class Saturation(NamedTuple):
    """x S(x) = gain (x − knee)², past the knee."""

    knee: Expression
    gain: Expression

    def __call__(self, x: Expression) -> Expression:
        return self.gain * larger(x - self.knee, 0) ** 2


def larger(a: Expression, b: Expression) -> Expression:
    # Left to itself, SymPy spends long trying to tell which is greater.
    return sympy.Max(a, b, evaluate=False)
