"""Power system stabilisers. Each gives the `stabilising` signal that its exciter adds to the voltage's error."""

from collections.abc import Mapping

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks, within

_INPUTS = (1, 2, 3, 4, 5)
"""Speed, frequency, electrical power, accelerating power and voltage."""


def _input(u: Blocks, code: Expression, name: str = "input") -> Expression:
    """Less its value at rest, which the washout would take away in any case."""
    match int(code):
        case 1:
            return u.speed
        case 2:
            return u.frequency(f"{name}_phase")
        case 3:
            return u.power.real - u.power0.real
        case 4:
            return u.take("mechanical") - u.mechanical0 - u.power.real + u.power0.real
        case 5:
            return u.terminal - u.terminal0
    return sympy.S.Zero


def _output(u: Blocks, signal: Expression, origin: Expression) -> None:
    """It is cut off while the voltage, from this origin, is above VCU or below VCL."""
    gate = within(u.terminal - origin, u.VCL or None, u.VCU or None)
    u.give(stabilising=gate * u.limit("output", signal, 0, (u.LSMIN, u.LSMAX)))


def _poles(u: Blocks, name: str, signal: list[Expression], first: Expression, second: Expression) -> list[Expression]:
    """1/(1 + s first + s² second). Each list is a signal and as many of its derivatives as are known."""
    if not (first or second):
        return signal
    output = [u.at_rest(name, 0), *([u.at_rest(f"{name}_rate", 0)] if second else [])]
    for order, given in enumerate(signal):
        error = given - output[order]
        output.append((error - first * output[order + 1]) / second if second else error / first)
    for order in range(2 if second else 1):
        u.move(output[order], output[order + 1])
    return output


def ieeest(u: Blocks) -> None:
    filtered = _poles(u, "second_filter", _poles(u, "filter", [_input(u, u.MODE)], u.A1, u.A2), u.A3, u.A4)
    signal = sum(weight * each for weight, each in zip((1, u.A5, u.A6), filtered, strict=False))
    signal = u.lead_lag("second_lead", u.lead_lag("lead", signal, u.T1, u.T2, 0), u.T3, u.T4, 0)
    _output(u, u.washout("washout", signal, u.KS * u.T5, u.T6, 0), origin=0)


def _improper_filter(values: Mapping[str, float]) -> str | None:
    pairs = (("A1", "A2"), ("A3", "A4"), ("A5", "A6"))
    first, second, zeros = (2 if values[square] else 1 if values[linear] else 0 for linear, square in pairs)
    return "its filter has more zeros (A5, A6) than poles (A1 to A4)" if zeros > first + second else None


def st2cut(u: Blocks) -> None:
    signal = u.lag("sensed", u.K1 * _input(u, u.MODE), u.T1, 0)
    if u.MODE2:
        signal += u.lag("second_sensed", u.K2 * _input(u, u.MODE2, "second_input"), u.T2, 0)
    signal = u.washout("washout", signal, u.T3, u.T4, 0)
    for name, lead, lag in (("lead", u.T5, u.T6), ("second_lead", u.T7, u.T8), ("third_lead", u.T9, u.T10)):
        signal = u.lead_lag(name, signal, lead, lag, 0)
    _output(u, signal, origin=u.terminal0)


def stab2a(u: Blocks) -> None:
    signal = -_input(u, 3)
    for name in ("washout", "second_washout", "third_washout"):
        signal = u.washout(name, signal, u.K2 * u.T2, u.T2, 0)
    signal = u.K3 * u.lag("integral", signal, u.T3, 0) + u.K4 * signal
    for name in ("filter", "second_filter"):
        signal = u.lag(name, u.K5 * signal, u.T5, 0)
    u.give(stabilising=u.limit("output", signal, 0, (-u.HLIM, u.HLIM)))


MODELS = {
    "IEEEST": DeviceModel(
        "stabiliser",
        ieeest,
        "MODE# BUSR@ A1+? A2+? A3+? A4+? A5 A6 T1+ T2+? T3+ T4+? T5! T6! KS LSMAX LSMIN VCU? VCL?",
        needs="T1/T2 T3/T4",
        codes={"MODE": _INPUTS},
        fault=_improper_filter,
    ),
    "ST2CUT": DeviceModel(
        "stabiliser",
        st2cut,
        "MODE# BUSR@ MODE2# BUSR2@ K1 K2 T1+? T2+? T3! T4! T5+ T6+? T7+ T8+? T9+ T10+? LSMAX LSMIN VCU? VCL?",
        needs="T5/T6 T7/T8 T9/T10",
        codes={"MODE": _INPUTS, "MODE2": (0, *_INPUTS)},
    ),
    "STAB2A": DeviceModel("stabiliser", stab2a, "K2 T2! K3 T3+? K4 K5 T5+? HLIM!"),
}
