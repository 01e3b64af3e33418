"""Kinds of unit. The units of a kind share their equations, and differ only in numbers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import sympy
from sympy import Symbol

from parinv.dynamics.system import Binding, Expression, Part
from parinv.grid.devices import MODELS
from parinv.grid.machines import Machine, names_in_unit
from parinv.grid.unit import Blocks, Limited, Unit, substituted

Kind = tuple[tuple[str, tuple[tuple[str, int], ...]], ...]
"""Each device's model, and those of its values that shape its equations."""

_FEW = 6
_ORDER = ("machine", "governor", "stabiliser", "exciter", "electrical", "plant")
"""A device can take the signals of those before it."""


def kind_of(machine: Machine) -> Kind:
    kind = []
    for device in machine.devices.values():
        zeros = [(name, 0) for name in device.model.marked("?") if device.values[name] == 0]
        kind.append((device.name, (*zeros, *((name, int(device.values[name])) for name in device.model.codes))))
    return tuple(kind)


@cache
def declared(kind: Kind) -> tuple[Unit, dict[str, Expression]]:
    """The unit, and its terms: each state's rate, and as "vr" and "vi" its current on the system's base.

    They are in the states, the terminal voltage, and the constants that `resting` gives.
    """
    unit, names = Unit(), names_in_unit(tuple(name for name, _ in kind))
    for name, shape in sorted(kind, key=lambda device: _ORDER.index(MODELS[device[0]].role)):
        model = MODELS[name]
        parameters = {own: Symbol(known) for known, (role, own) in names.items() if role == model.role}
        parameters |= {own: sympy.Integer(value) for own, value in (*shape, *((own, 0) for own in model.lacks))}
        model.declare(Blocks(unit, model.role, parameters))
    links: dict[Expression, Expression] = {}
    for name in reversed(unit.signals):
        links[Symbol(f"awaited {name}")] = unit.signals[name] = substituted(sympy.sympify(unit.signals[name]), links)
    unit.rates = dict(zip(unit.rates, substituted(sympy.Tuple(*unit.rates.values()), links), strict=True))
    for name, (role, *levels) in unit.limited.items():
        unit.limited[name] = Limited(role, *(each and substituted(sympy.sympify(each), links) for each in levels))
    return unit, unit.rates | {"vr": Symbol("base") * unit.signals["ir"], "vi": Symbol("base") * unit.signals["ii"]}


def parts_of(copies: Mapping[Kind, Sequence[Binding]]) -> list[Part]:
    """A part for each of a few kinds. Many would take minutes to compile, so they share the terms that are alike."""
    if len(copies) <= _FEW:
        return [Part(declared(kind)[1], copies=bindings) for kind, bindings in copies.items()]
    users: defaultdict[tuple[str, Expression], list[Kind]] = defaultdict(list)
    for kind in copies:
        for term in declared(kind)[1].items():
            users[term].append(kind)
    shared: defaultdict[tuple[Kind, ...], dict[str, Expression]] = defaultdict(dict)
    for (name, expression), kinds in users.items():
        shared[tuple(kinds)][name] = expression
    return [Part(terms, copies=[each for kind in kinds for each in copies[kind]]) for kinds, terms in shared.items()]
