"""The entries of the state that are fixed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import firedrake as fd
import numpy as np
import ufl

from parinv.base.chain import Array
from parinv.pde.domain import Domain
from parinv.pde.geometry import Indices


@dataclass(frozen=True)
class Held:
    """Values for some of this rank's entries of the state, which need not lie on a boundary."""

    entries: Indices
    values: Array
    shift: str | None = None
    """A scalar that is added to them."""


def is_random(value: Any) -> bool:
    return callable(value) and not isinstance(value, ufl.core.expr.Expr)


class Boundaries:
    """Where two meet, the later one counts."""

    def __init__(self, domain: Domain, space: fd.FunctionSpace, fixed: Mapping[str | int, Any], xi: Any) -> None:
        self.names, self._space, width = list(fixed), space, space.block_size
        self._given, shifts = list[Held | fd.DirichletBC](), []
        owners = np.full(space.dof_dset.size * width, -1)
        for number, (side, value) in enumerate(fixed.items()):
            if isinstance(value, Held):
                self._given.append(value)
                owners[value.entries] = number
            else:
                given = 0.0 if isinstance(value, str) else value(xi) if is_random(value) else value
                self._given.append(fd.DirichletBC(space, given, tag := domain.boundary(side, "fixed")))
                owners.reshape(-1, width)[domain.own_nodes(space, tag)] = number
            shifts.append(value.shift if isinstance(value, Held) else value if isinstance(value, str) else None)
        self.entries = np.flatnonzero(owners >= 0)
        self.lifts = (owners == np.arange(len(fixed))[:, None]).astype(float)
        """A block that is 1 along each boundary in turn."""
        self.scalars = [*dict.fromkeys(filter(None, shifts))]
        self.shifted_by = np.array([[shift == name for name in self.scalars] for shift in shifts], float).reshape(
            len(shifts), len(self.scalars)
        )
        self.shifts = np.zeros(len(self.scalars))
        self._constant = None if any(map(is_random, fixed.values())) else self._unshifted()

    def values(self) -> Array:
        """At the `entries`, under the present forcing and `shifts`."""
        unshifted = self._unshifted() if self._constant is None else self._constant
        return unshifted + self.shifted_by @ self.shifts @ self.lifts[:, self.entries]

    def _unshifted(self) -> Array:
        values = fd.Function(self._space)
        for each in self._given:
            if isinstance(each, Held):
                values.dat.data.reshape(-1)[each.entries] = each.values
            else:
                each.apply(values)
        return values.dat.data_ro.ravel()[self.entries]
