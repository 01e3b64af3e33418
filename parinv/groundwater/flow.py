"""An aquifer's equation: a medium with its wells, rivers and drains. And its water budget."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import firedrake as fd
import numpy as np
import pandas as pd
import ufl

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.cells import Cells
from parinv.groundwater.darcy import Darcy, field_names
from parinv.groundwater.elements import FiniteElements
from parinv.groundwater.media import Mark, Medium, by_layer
from parinv.groundwater.settings import River
from parinv.groundwater.waters import Rates, course_of, screens, stream
from parinv.pde.equation import Equation
from parinv.pde.forms import Forms


class AquiferFlow:
    """`cases` are the wells' rates in each solution. One that is None has no pumping at all."""

    def __init__(self, darcy: Darcy, amounts: Amounts, unknown: str, cases: Sequence[Rates | None]) -> None:
        self.fields, self.wells = field_names(unknown, darcy.layer_count), darcy.wells(amounts.crs)
        self._amounts, self._cases, self._is_transient = amounts, cases, darcy.is_transient
        waters = {f"rivers.{each.name}": each for each in darcy.rivers} | {f"drains.{e.name}": e for e in darcy.drains}
        self._require_room(darcy, waters | {f"pumping.{each.name}": each for each in self.wells})
        self.medium: Medium = (
            Cells(darcy, amounts, [each is not None for each in cases])
            if darcy.simulation
            else FiniteElements(darcy, amounts)
        )
        self._courses = [
            Mark(
                "river" if isinstance(each, River) else "drain",
                each.name,
                course_of(each, key, amounts),
                each.layer - 1,
            )
            for key, each in waters.items()
        ]
        streams = [
            stream(each, key, mark.segments, amounts)
            for (key, each), mark in zip(waters.items(), self._courses, strict=True)
        ]
        self.exchanges = [
            *self.medium.exchanges,
            *streams,
            *screens(self.wells, [each or {} for each in cases], amounts, self.medium),
        ]
        own = {
            *(name for each in self.medium.exchanges for name in each.names),
            *self.medium.fixed,
            "recharge",
            "leakage",
        }
        names = Counter(
            [*own, *(each.name for each in darcy.rivers + darcy.drains), *(each.name for each in self.wells)]
        )
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"two wells, rivers, drains or terms of the budget are called '{twice[0]}'; rename one")
        levels = [(e.points, np.full(len(e.points), e.level) + amounts.starts.get(e.shift or "", 0)) for e in streams]
        self._scale, self._guess = self.medium.scale_and_guess(levels)
        self._scalars = list(dict.fromkeys(self.medium.scalars))
        self.outlets = list(dict.fromkeys([*(name for e in self.exchanges for name in e.names), *self.medium.fixed]))
        """The names whose fluxes can be gauged."""

    def equation(self, gauged: Sequence[str]) -> Equation:
        guess = fd.Function(self.medium.space)
        guess.dat.data_wo.reshape(-1)[:] = self._guess.ravel()
        return Equation(
            self.medium.space,
            self._residual,
            self.medium.fixed,  # type: ignore[arg-type]
            lambda u: by_layer(u)[0],
            guess,
            [*self.fields[1:], *self._scalars],
            storage=self._stored if self._is_transient else None,
            first_order=True,
            exchanges=self.exchanges,
            scale=self._scale,
            cases=len(self._cases),
            gauged=gauged,
            means=dict(zip(self.fields, self.medium.means, strict=False)),
        )

    def marks(self) -> list[Mark]:
        wells = [Mark.at("pumping", each.name, np.array([each.place]), each.layer - 1) for each in self.wells]
        return [*self.medium.marks(), *self._courses, *wells]

    def place_of(self, outlet: str) -> Array:
        """A point that stands for it in tables."""
        domain = self._amounts.domain
        points = [each.points for each in self.exchanges if outlet in each.names]
        if held := self.medium.fixed.get(outlet):
            points += domain.comm.allgather(domain.nodes(self.medium.space)[held.entries // len(self.fields)])
        return (np.vstack(points).min(axis=0) + np.vstack(points).max(axis=0)) / 2

    def budget(self, forms: Forms) -> pd.DataFrame:
        """At the forms' present state: a row for each term, with what it brings in and what it takes out."""
        comm, rows = forms.domain.comm, {}
        scalars = {name: forms.unknowns[name] for name in self._scalars}
        tests = by_layer(fd.TestFunction(forms.space))
        for name, form in self.medium.gains(by_layer(forms.state), forms.xi, tests, scalars).items():
            rows[name] = _in_and_out(np.array([comm.allreduce(forms.assembler(form)().dat.data_ro.sum())]))
        wholes = list(dict.fromkeys(each.names[-1] for each in self.exchanges))
        for name, weights in zip(wholes, forms.exchanges.weights(wholes), strict=True):
            rows[name] = _in_and_out(-weights * forms.exchanges.outflows)
        for name, inflows in zip(self.medium.fixed, forms.boundaries.lifts * forms.imbalance(), strict=True):
            rows[name] = comm.allreduce(_in_and_out(inflows))
        table = pd.DataFrame([(name, *each) for name, each in rows.items()], columns=["term", "in", "out"])
        return table.assign(net=table["in"] - table["out"])

    def _residual(self, u: Any, m: Any, xi: Any, v: Any, *others: Any) -> ufl.Form:
        count, heads, tests = len(self.fields) - 1, by_layer(u), by_layer(v)
        scalars = dict(zip(self._scalars, others[count:], strict=True))
        flow = self.medium.flow(heads, [m, *others[:count]], tests, scalars, self._scale)
        return flow - sum(self.medium.gains(heads, xi, tests, scalars).values())

    def _stored(self, u: Any, m: Any, v: Any, *others: Any) -> ufl.Form:
        scalars = dict(zip(self._scalars, others[len(self.fields) - 1 :], strict=True))
        return self.medium.stored(by_layer(u), by_layer(v), scalars, self._scale)

    def _require_room(self, darcy: Darcy, stresses: dict[str, Any]) -> None:
        regional = [
            *stresses,
            *(key for key in ("bottom", "leakage", "layers") if getattr(darcy, key) not in (None, [])),
        ]
        if regional and self._amounts.domain.axes != ("x", "y"):
            raise InputError(f"{regional[0]}: this needs a mesh in plan view, with the coordinates x and y")
        for key, each in stresses.items():
            if each.layer > darcy.layer_count:
                raise InputError(f"{key}.layer: the model has only {darcy.layer_count} layer(s)")


def _in_and_out(gains: Array) -> Array:
    return np.array([gains[gains > 0].sum(), np.abs(gains[gains < 0]).sum()])
