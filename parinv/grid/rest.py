"""The numbers of many units of one kind at rest, worked out together."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy

from parinv.base.chain import Array
from parinv.dynamics.system import Expression
from parinv.grid.case import Phasors, RawCase
from parinv.grid.kinds import declared, kind_of
from parinv.grid.machines import Machine
from parinv.grid.power_flow import PowerFlow
from parinv.grid.unit import Limited

_SLACK = 1e-6
_ROOM = 0.05
"""A limit that the power flow violates is moved this share of the range beyond the value at rest."""

_FUNCTIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(np.add, terms),
    sympy.Mul: lambda *factors: reduce(np.multiply, factors),
    sympy.Max: lambda *choices: reduce(np.maximum, choices),
    sympy.Min: lambda *choices: reduce(np.minimum, choices),
    sympy.Pow: np.power,
    sympy.Abs: np.abs,
    sympy.sign: np.sign,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.atan2: np.arctan2,
    sympy.exp: np.exp,
    sympy.log: np.log,
}


class Resting(NamedTuple):
    values: dict[str, Array]
    """Of every name in the kind's terms, for each unit."""
    widened: list[str]
    """What to tell of each limit that had to be moved."""


def resting(machines: Sequence[Machine], case: RawCase, flow: PowerFlow, step: float) -> Resting:
    """At the power flow. The machines are of one kind."""
    generators = [machine.generator for machine in machines]
    voltages = flow.voltages[[case.position[generator.bus] for generator in generators]]
    bases = np.array([generator.mva for generator in generators]) / case.mva
    currents = np.conj(np.array([flow.generation[generator] for generator in generators]) / bases / voltages)
    shared = {"base": bases, "radians_per_second": case.radians_per_second, "step": step}
    return resting_at(machines, voltages, currents, shared)


def resting_at(machines: Sequence[Machine], voltages: Phasors, currents: Phasors, shared: Mapping[str, Any]) -> Resting:
    """With currents on the machines' own bases. `shared` holds base, radians_per_second and step."""
    unit, tables = declared(kind_of(machines[0]))[0], [machine.values for machine in machines]
    impedances = np.array([machine.generator.impedance for machine in machines])
    values = {name: np.array([table[name] for table in tables]) for name in tables[0]}
    values["MBASE"] = np.array([machine.generator.mva for machine in machines])
    values |= {name: np.full(len(machines), value) for name, value in shared.items()}
    for names, phasors in (("vr vi", voltages), ("vr0 vi0", voltages), ("ir0 ii0", currents), ("ZR ZX", impedances)):
        values |= dict(zip(names.split(), (phasors.real, phasors.imag), strict=True))
    rest, known = Resting(values, []), dict[Expression, Any]()

    def of(expression: Expression) -> Array:
        return np.full(len(machines), evaluated(sympy.sympify(expression, strict=True), values, known), dtype=float)

    with np.errstate(all="ignore"):
        for name, expression in unit.rest.items():
            values[name] = of(expression)
            for row in np.flatnonzero(~np.isfinite(values[name])).tolist():
                record = machines[row].devices[unit.roles[name]].record
                raise record.error(f"this unit has no state of rest ({name} is not finite)")
        for name, (role, low, value, high) in unit.limited.items():
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            _widen(rest, machines, name, Limited(role, of(low), of(value), of(high)))
    return rest


def evaluated(expression: Expression, values: Mapping[str, Any], known: dict[Expression, Any]) -> Any:
    """With arrays for its names. `known` gathers the values of its parts, which other expressions may share."""
    if expression.is_Symbol:
        return values[expression.name]
    if not expression.args:
        return float(expression)
    if expression not in known:
        known[expression] = _FUNCTIONS[expression.func](*(evaluated(each, values, known) for each in expression.args))
    return known[expression]


def _widen(rest: Resting, machines: Sequence[Machine], name: str, limited: Limited) -> None:
    """Move a signal's limits until it rests strictly between them."""
    role, low, value, high = limited
    for row in np.flatnonzero(low >= high).tolist():
        device = machines[row].devices[role]
        cause = f"the lower limit of its {name.removeprefix(f'{role}_')} is not below the upper"
        raise device.record.error(f"{device.name} at bus {device.bus}: {cause}")
    room = _ROOM * np.where(np.isfinite(high - low), high - low, 1.0)
    for side, excess in (("below", low - value), ("above", value - high)):
        rest.values[f"{name}_{side}"] = np.maximum(excess + np.where(excess > _SLACK, room, _SLACK), 0.0)
    for row in np.flatnonzero(np.maximum(low - value, value - high) > _SLACK).tolist():
        device = machines[row].devices[role]
        told = f"{device.name} at bus {device.bus} (line {device.record.line}) rests at {value[row]:.4g}, "
        told += f"outside {low[row]:.4g} to {high[row]:.4g}"
        if told not in rest.widened:  # an integrator and its sum have the same limits
            rest.widened.append(told)
