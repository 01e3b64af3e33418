"""A MODFLOW model's packages as fixed entries and exchanges, with a driven scalar for each series that they follow."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from parinv.base.chain import Mask
from parinv.base.errors import InputError
from parinv.data.signals import Signal
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.modflow import Modflow
from parinv.groundwater.packages import LEVELS, Package
from parinv.groundwater.patterns import EntryGroup
from parinv.groundwater.settings import Adjusted
from parinv.inference.guesses import stated
from parinv.pde.boundaries import Held
from parinv.pde.exchanges import Exchange
from parinv.pde.geometry import Indices
from parinv.pde.transient.drives import Drive

DEPARTURES = "recharge.series"
"""How the names start of the scalars by which the recharge differs from its mean."""


class CellStresses:
    """`cells` are those of this rank's vertices, where each `is_cell`. Drives are on the clock of the periods."""

    def __init__(
        self,
        model: Modflow,
        given: Mapping[str, Adjusted],
        amounts: Amounts,
        cells: Indices,
        is_cell: Mask,
        pumped: Sequence[bool],
    ) -> None:
        self._model, self._amounts, self._cells, self._is_cell = model, amounts, cells, is_cell
        self._pumped, self._adjusted = np.array(pumped)[:, None], {name.lower(): e for name, e in given.items()}
        if strays := self._adjusted.keys() - {each.name for each in model.packages}:
            known = ", ".join(each.name for each in model.packages)
            raise InputError(f"model.packages.{min(strays)}: there is no such package; there are {known}")
        self.drives, self.is_fixed = list[Drive](), np.zeros_like(model.active)
        self.fixed = dict(item for each in model.packages if each.kind == "CHD" for item in self._held(each))
        others = [*(each for each in model.packages if each.kind != "CHD"), *filter(None, [model.departures])]
        self.exchanges = [exchange for each in others for exchange in self._exchanges(each)]

    def _adjustments(self, package: Package) -> tuple[float, str | None, float, str | None]:
        """The known factor and the scalar for it, then the same for the shift."""
        adjusted = self._adjusted.get(package.name, Adjusted())
        key, idle = f"model.packages.{package.name}", {"CHD": "factor", "WEL": "shift"}.get(package.kind)
        if idle and getattr(adjusted, idle) != getattr(Adjusted(), idle):
            raise InputError(f"{key}.{idle} has no effect on {package.kind}; remove it")
        factor, shift = (self._amounts.name(f"{key}.{each}", getattr(adjusted, each)) for each in ("factor", "shift"))
        return 1.0 if factor else stated(adjusted.factor), factor, 0.0 if shift else stated(adjusted.shift), shift

    def _shift(self, package: Package, number: int, guessed: str | None) -> str | None:
        """The scalar for the levels that follow that one of the rises."""
        if number < 0:
            return guessed
        name = f"{self._amounts.guesses.prefix}model.packages.{package.name}.rise_{number + 1}"
        if all(each.name != name for each in self.drives):
            self.drives.append(Drive.of(name, self._model.periods.signal(package.rises[number])))
            self.drives += [Drive.of(name, Signal.constant(1.0), guessed)] if guessed else []
        return name

    def _factor(self, package: Package, number: int, guessed: str | None) -> str | None:
        """Likewise for one of the patterns."""
        if (series := package.patterns[number].series) is None:
            return guessed
        is_recharge = package.kind == "RCH"
        key = DEPARTURES if is_recharge else f"model.packages.{package.name}.series"
        name = f"{self._amounts.guesses.prefix}{key}_{number + 1}"
        if all(each.name != name for each in self.drives):
            signal = self._model.periods.signal(series, after=0.0 if is_recharge else None)
            self.drives.append(Drive.of(name, signal, guessed)._replace(is_load=package.kind not in LEVELS))
        return name

    def _held(self, package: Package) -> Iterator[tuple[str, Held]]:
        """One for each series."""
        *_, rise, shift = self._adjustments(package)
        self.is_fixed[package.layers, package.cells] = True
        for count, number in enumerate(np.unique(package.follows).tolist(), 1):
            heads, chosen = np.full(self.is_fixed.shape, np.nan), package.follows == number
            heads[package.layers[chosen], package.cells[chosen]] = package.columns["head"][chosen] + rise
            own = np.where(self._is_cell, heads[:, self._cells], np.nan).T.ravel()
            held = Held(np.flatnonzero(~np.isnan(own)), own[~np.isnan(own)], self._shift(package, number, shift))
            yield package.name + (f" ({count})" if count > 1 else ""), held

    def _exchanges(self, package: Package) -> Iterator[Exchange]:
        """One for each reach and each pair of series. MODFLOW ignores those in fixed cells."""
        network, (size, factor, rise, shift) = self._model.network, self._adjustments(package)
        for number, (entries, sizes, series) in enumerate(package.patterns):
            is_free = ~self.is_fixed[package.layers[entries], package.cells[entries]]
            reaches, follows = package.reaches[entries], package.follows[entries]
            for reach, level in sorted({*zip(reaches[is_free].tolist(), follows[is_free].tolist(), strict=True)}):
                own = is_free & (reaches == reach) & (follows == level)
                yield Exchange(
                    [*filter(None, [reach]), package.name],
                    network.geometry.vertices[network.vertex_of[package.cells[entries[own]]]],
                    package.layers[entries[own]],
                    factors=[self._factor(package, number, factor)],
                    shift=self._shift(package, level, shift),
                    **self._law(package, EntryGroup(entries[own], size * sizes[own], series), rise),
                )

    def _law(self, package: Package, pattern: EntryGroup, rise: float) -> dict[str, Any]:
        model, (entries, sizes, series) = self._model, pattern
        layers, cells = package.layers[entries], package.cells[entries]
        if package.kind == "RCH":
            return {"rate": -sizes * model.network.areas[cells]}
        if package.kind == "WEL":
            takes = (sizes < 0) | (series is not None and series.min() < 0)
            return {
                "rate": -sizes * self._pumped,
                "floor": np.where(model.convertible[layers, cells] & takes, model.bottom[layers, cells], -np.inf),
                "depth": package.dwindling * (model.top - model.bottom)[layers, cells],
            }
        bed = {"RIV": package.columns["rbot"][entries], "DRN": np.inf, "GHB": -np.inf}[package.kind]
        return {"conductance": sizes, "level": package.columns[LEVELS[package.kind]][entries] + rise, "bed": bed}
