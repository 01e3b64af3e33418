"""The terms in which devices are declared. A unit is a machine or a converter, with its controls."""

from collections.abc import Mapping
from typing import NamedTuple

import sympy
from sympy import Symbol

from parinv.dynamics import non_windup
from parinv.dynamics.system import Expression

Limits = tuple[Expression, Expression]
"""The lower and the upper. Either may be None."""

_FREQUENCY_LAG = 0.04
_EDGE = 1e-3
HAIR = 1e-9
"""Less than any signal that matters. It keeps a corner off the state of rest."""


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

    def power(self, current: "Phasor") -> "Phasor":
        """P and Q of a current at this voltage."""
        return self.times(current.real, -current.imag)

    def to_rotor(self, angle: Expression) -> "Phasor":
        """Its d and q parts, for a q axis at this angle."""
        return self.times(sympy.sin(angle), sympy.cos(angle))

    def to_network(self, angle: Expression) -> "Phasor":
        return self.times(sympy.sin(angle), -sympy.cos(angle))


class Limited(NamedTuple):
    """A signal and its limits, at rest."""

    role: str
    low: Expression
    value: Expression
    high: Expression


class Unit:
    """The equations of a kind of unit, on the machine's base. A control's names start with its role."""

    voltage = Phasor(Symbol("vr"), Symbol("vi"))
    voltage_at_rest = Phasor(Symbol("vr0"), Symbol("vi0"))
    current_at_rest = Phasor(Symbol("ir0"), Symbol("ii0"))

    def __init__(self) -> None:
        self.rest: dict[str, Expression] = {}
        """Of each state and constant, each in terms of those before it."""
        self.rates: dict[str, Expression] = {}
        self.roles: dict[str, str] = {}
        """Of the device that has each state and constant."""
        self.limited: dict[str, Limited] = {}
        """The constants NAME_below and NAME_above widen each one's limits."""
        self.signals: dict[str, Expression] = {}
        """What devices give each other, such as the `field` voltage, the `mechanical` power and the `field_current`."""


class Blocks:
    """One device's part of a unit. `u.H` is its parameter H, or a number if that number shapes the equations.

    Every block is told its value at rest, as an expression in the parameters and the power flow.
    """

    voltage, voltage_at_rest, current_at_rest = Unit.voltage, Unit.voltage_at_rest, Unit.current_at_rest
    terminal, terminal0 = voltage.magnitude, voltage_at_rest.magnitude
    power0 = voltage_at_rest.power(current_at_rest)
    ZR, ZX, MBASE, radians_per_second, step = sympy.symbols("ZR ZX MBASE radians_per_second step")
    speed, field0, mechanical0 = sympy.symbols("speed field0 mechanical0")
    """The machine defines these."""

    def __init__(self, unit: Unit, role: str, parameters: Mapping[str, Expression]) -> None:
        self._unit, self._role, self._parameters = unit, role, parameters
        self._prefix = "" if role == "machine" else f"{role}_"

    def __getattr__(self, name: str) -> Expression:
        try:
            return self._parameters[name]
        except KeyError:
            raise AttributeError(name) from None

    def give(self, **signals: Expression) -> None:
        """For the unit's other devices, in place of what an earlier one gave."""
        self._unit.signals |= signals

    def take(self, name: str) -> Expression:
        """What an earlier device gave."""
        return self._unit.signals[name]

    def awaited(self, name: str, otherwise: Expression) -> Expression:
        """What a later device will give."""
        self._unit.signals[name] = otherwise
        return Symbol(f"awaited {name}")

    @property
    def current(self) -> Phasor:
        return Phasor(self.take("ir"), self.take("ii"))

    @property
    def power(self) -> Phasor:
        return self.voltage.power(self.current)

    def at_rest(self, name: str, value: Expression) -> Expression:
        """A constant, worked out once; or a state that starts there, if it is then given a rate."""
        name = self._prefix + name
        assert name not in self._unit.rest, name
        self._unit.rest[name], self._unit.roles[name] = sympy.sympify(value, strict=True), self._role
        return Symbol(name)

    def move(self, state: Symbol, rate: Expression, limits: Limits | None = None) -> Expression:
        """Give a state its rate, with limits that do not wind up."""
        if limits:
            low, high = self._widened(state.name, state, limits)
            if low is None:
                rate = smaller(rate, (high - state) / self.step)
            elif high is None:
                rate = larger(rate, (low - state) / self.step)
            else:
                rate = non_windup(rate, state, low, high, self.step)
        self._unit.rates[state.name] = rate
        return state

    def limit(self, name: str, signal: Expression, rest: Expression, limits: Limits) -> Expression:
        return clipped(signal, *self._widened(self._prefix + name, rest, limits))

    def _widened(self, name: str, rest: Expression, limits: Limits) -> Limits:
        low, high = limits
        self._unit.limited[name] = Limited(self._role, low, sympy.sympify(rest, strict=True), high)
        return (
            None if low is None else low - Symbol(f"{name}_below"),
            None if high is None else high + Symbol(f"{name}_above"),
        )

    def lag(
        self, name: str, signal: Expression, time: Expression, rest: Expression, limits: Limits | None = None
    ) -> Expression:
        """1/(1 + s time)"""
        if time == 0:
            return self.limit(name, signal, rest, limits) if limits else signal
        state = self.at_rest(name, rest)
        return self.move(state, (signal - state) / time, limits)

    def ramp(
        self,
        name: str,
        signal: Expression,
        time: Expression,
        rest: Expression,
        rates: Limits,
        limits: Limits | None = None,
    ) -> Expression:
        """A lag whose rate is limited."""
        state = self.at_rest(name, rest)
        return self.move(state, self.limit(f"{name}_rate", (signal - state) / time, 0, rates), limits)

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

    def pi(
        self, name: str, error: Expression, gains: tuple[Expression, Expression], rest: Expression, limits: Limits
    ) -> Expression:
        """proportional + integral/s, whose integrator stops at the limits of the sum. With none, `rest` is a bias."""
        proportional, integral = gains
        state = self.at_rest(name, rest)
        if integral != 0:
            self.move(state, integral * error, limits)
        return self.limit(name, state + proportional * error, rest, limits)

    def frequency(self, name: str = "phase") -> Expression:
        """Of the terminal voltage, less 1: the rate of an angle that follows the voltage's with a lag."""
        phase = self.at_rest(name, sympy.atan2(self.voltage_at_rest.imag, self.voltage_at_rest.real))
        rate = -self.voltage.to_rotor(phase).real / (self.terminal * _FREQUENCY_LAG)
        self.move(phase, rate)
        return rate / self.radians_per_second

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


def dead_band(signal: Expression, low: Expression, high: Expression) -> Expression:
    """No small signal passes, unless both edges are 0."""
    return signal if low == 0 and high == 0 else signal - clipped(signal, low or -HAIR, high or HAIR)


def within(signal: Expression, low: Expression, high: Expression) -> Expression:
    """1 between the limits and 0 outside, with a steep slope between, since Newton's method needs no jumps."""
    margins = [sign * (signal - limit) for sign, limit in ((1, low), (-1, high)) if limit is not None]
    return sympy.Mul(*(clipped(1 + margin / _EDGE, 0, 1) for margin in margins))


def clipped(signal: Expression, low: Expression, high: Expression) -> Expression:
    signal = signal if high is None else smaller(signal, high)
    return signal if low is None else larger(signal, low)


def larger(a: Expression, b: Expression) -> Expression:
    # Left to itself, SymPy spends long trying to tell which is greater.
    return sympy.Max(a, b, evaluate=False)


def smaller(a: Expression, b: Expression) -> Expression:
    return sympy.Min(a, b, evaluate=False)


def substituted(expression: Expression, meanings: Mapping[Expression, Expression]) -> Expression:
    """Like `xreplace`, but it compares no arguments of Max and Min, and visits a shared part once."""
    done = dict(meanings)

    def visit(part: Expression) -> Expression:
        if part not in done:
            arguments = tuple(map(visit, part.args))
            if arguments == part.args:
                done[part] = part
            elif isinstance(part, sympy.Max | sympy.Min):
                done[part] = part.func(*arguments, evaluate=False)
            else:
                done[part] = part.func(*arguments)
        return done[part]

    return visit(expression)
