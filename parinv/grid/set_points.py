"""Steps in the set points of a unit's controls."""

from collections.abc import Collection, Mapping

import sympy
from sympy import Symbol

from parinv.base.errors import InputError
from parinv.dynamics.system import Expression
from parinv.grid.kinds import declared, kind_of
from parinv.grid.machines import Machine
from parinv.grid.unit import substituted

SET_POINTS = {"exciter": "exciter_reference", "governor": "governor_reference"}
"""By role. They are in per unit of the terminal voltage, and of the machine's rating."""


def stepped(terms: Mapping[str, Expression], roles: Collection[str]) -> dict[str, Expression]:
    """A unit's terms, with a symbol such as `exciter step` added to the set point of each of these roles."""
    sums = {Symbol(SET_POINTS[role]): Symbol(SET_POINTS[role]) + Symbol(f"{role} step") for role in roles}
    return dict(zip(terms, substituted(sympy.Tuple(*terms.values()), sums), strict=True))


def require_set_point(machine: Machine, role: str, where: str) -> None:
    if SET_POINTS[role] not in declared(kind_of(machine))[0].rest:
        place = f"'{machine.generator.id}' at bus {machine.generator.bus}"
        raise InputError(f"{where}: the machine {place} has no {role} with a set point")
