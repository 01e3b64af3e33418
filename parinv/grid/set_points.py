"""What events do to a unit: they step the set points of its controls, or trip it."""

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
IN_SERVICE = "in service"


def controlled(terms: Mapping[str, Expression], symbols: Collection[str]) -> dict[str, Expression]:
    """A unit's terms with these symbols in them. The likes of `exciter step` add to a set point, and `IN_SERVICE`
    multiplies all, so that a unit that is tripped gives no current and its states stand still."""
    steps = {Symbol(name): Symbol(f"{role} step") for role, name in SET_POINTS.items() if f"{role} step" in symbols}
    stepped = substituted(sympy.Tuple(*terms.values()), {point: point + step for point, step in steps.items()})
    factor = Symbol(IN_SERVICE) if IN_SERVICE in symbols else 1
    return {name: factor * term for name, term in zip(terms, stepped, strict=True)}


def require_set_point(machine: Machine, role: str, where: str) -> None:
    if SET_POINTS[role] not in declared(kind_of(machine))[0].rest:
        place = f"'{machine.generator.id}' at bus {machine.generator.bus}"
        raise InputError(f"{where}: the machine {place} has no {role} with a set point")
