"""Which solution of an aquifer each survey reads, and its gauged fluxes beside its wells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.surveys import is_drawdown
from parinv.data.well_settings import Flux
from parinv.data.wells import Channel, Wells
from parinv.groundwater.settings import Pumping
from parinv.groundwater.waters import Rates
from parinv.inference.guesses import Guess

_OF_FLUXES = "fluxes"
"""The survey of the fluxes that are given for none of several."""


class Schedule:
    """Surveys with the same rates share a case. A drawdown is the head in a case with no pumping, less that in its own.

    Each *group* of surveys, with one case and one quantity, gets a copy of the wells that no other survey reads.
    """

    def __init__(self, pumping: Sequence[Pumping], is_pumped: bool, wells: Wells, planned: int) -> None:
        """Wells with no readings are to have so many surveys made."""
        self._pumping, self._is_pumped = pumping, is_pumped
        tables = [list(each.rate) for each in pumping if isinstance(each.rate, dict)]
        lists = [len(each.rate) for each in pumping if isinstance(each.rate, list)]
        count = max([planned, *lists])
        usual = ["head"] if count == 1 else [f"head_{number + 1}" for number in range(count)]
        self.surveys = wells.surveys or list(wells.groups) or next(iter(tables), usual)
        self.cases: list[Rates | None] = [None] if any(map(self._is_drawdown, self.surveys)) else []
        self._groups: list[tuple[int, bool]] = []
        for survey in self.surveys:
            if (rates := self._rates(survey)) not in self.cases:
                self.cases.append(rates)
            if (group := self._group(survey)) not in self._groups:
                self._groups.append(group)
        self.latest = [self.surveys[-1], *(each for each in self.surveys if not self._is_drawdown(each))][-1]
        """The survey that stands for the present: the last of heads, since drawdowns hardly tell of the recharge."""
        self.present = self._group(self.latest)[0]

    def rate_now(self, well: Pumping) -> Any:
        """As it would be stated for the latest survey alone."""
        key, rate = self._rate(well, self.latest)
        return {key.removeprefix(f"pumping.{well.name}.rate."): rate} if isinstance(well.rate, list | dict) else rate

    def arranged(self, wells: Wells, fluxes: Mapping[str, Flux], places: Mapping[str, Array], noise: float) -> Wells:
        """A flux is scaled until its noise is the heads' `noise`, so that all readings can be treated alike."""
        titles = wells.surveys or self.surveys
        for survey in titles:
            if self._rates(survey) not in self.cases or self._group(survey) not in self._groups:
                raise InputError(f"{wells.source}: no fitted survey has the quantity and the rates of '{survey}'")
        groups = {survey: self._groups.index(self._group(survey)) for survey in titles}
        if len(self.cases) == 1 and not fluxes:
            return (
                replace(wells, groups=groups)
                if any(isinstance(each.rate, list | dict) for each in self._pumping)
                else wells
            )
        scales = np.array([noise / each.noise for each in fluxes.values()])
        surveys, readings = self._with_fluxes(wells, fluxes, scales)
        channels = []
        for number, (case, is_fall) in enumerate(self._groups):
            own, rest = np.eye(len(self.cases))[[case, 0]]
            read = (
                Channel("drawdown", 0, number, tuple(rest - own)) if is_fall else Channel("head", 0, number, tuple(own))
            )
            channels += [read._replace(layer=each.layer) for each in wells.channels]
            channels += [Channel("flux", 0, number, tuple(scale * own), scale, noise) for scale in scales]
        count = len(self._groups)
        whole = replace(
            wells,
            names=[*wells.names, *fluxes] * count,
            places=[*wells.places, *(f"observations.fluxes.{name}" for name in fluxes)] * count,
            points=np.tile(np.vstack([wells.points, *(places[name] for name in fluxes)]), (count, 1)),
            surveys=surveys,
            channels=channels,
            groups=groups,
        )
        return replace(whole, readings=np.where(whole.read_by(surveys), np.tile(readings, count), np.nan))

    def _with_fluxes(self, wells: Wells, fluxes: Mapping[str, Flux], scales: Array) -> tuple[list[str], Array]:
        """The last row is that of a survey of fluxes alone, and is left out if it is empty."""
        surveys, values = wells.surveys, np.full((len(wells.surveys) + 1, len(fluxes)), np.nan)
        for column, (name, flux) in enumerate(fluxes.items() if surveys else ()):
            key = f"observations.fluxes.{name}.value"
            if flux.value is None:
                raise InputError(f"{key} is missing; only a twin experiment makes it")
            if isinstance(flux.value, float):
                values[-1 if len(surveys) > 1 else 0, column] = flux.value
                continue
            for matching, value in _entries(key, flux.value, surveys).values():
                values[surveys.index(min(matching, key=self._is_drawdown)), column] = value  # it was gauged once
        heads = np.vstack([wells.readings, np.full(len(wells.points), np.nan)])
        count = len(surveys) + np.isfinite(values[-1]).any()
        return [*surveys, _OF_FLUXES][:count], np.hstack([heads, scales * values])[:count]

    def _is_drawdown(self, survey: str) -> bool:
        return self._is_pumped and is_drawdown(survey)

    def _group(self, survey: str) -> tuple[int, bool]:
        return self.cases.index(self._rates(survey)), self._is_drawdown(survey)

    def _rates(self, survey: str) -> Rates:
        """Only a guess needs its key, so equal numbers make equal cases."""
        rates = {well.name: self._rate(well, survey) for well in self._pumping}
        return {name: (key if isinstance(rate, Guess) else "", rate) for name, (key, rate) in rates.items()}

    def _rate(self, well: Pumping, survey: str) -> tuple[str, Any]:
        key = f"pumping.{well.name}.rate"
        if not isinstance(well.rate, list | dict):
            return key, well.rate
        for name, (surveys, rate) in _entries(key, well.rate, self.surveys).items():
            if survey in surveys:
                return f"{key}.{name}", rate
        raise InputError(f"{key}: there is none for the survey '{survey}'")


def _entries(key: str, given: Any, surveys: Sequence[str]) -> dict[str, tuple[list[str], Any]]:
    """Of a list in the surveys' order, or a table by the ends of their titles: the surveys and the value of each."""
    if isinstance(given, list):
        if len(given) != len(surveys):
            raise InputError(
                f"{key}: it has {len(given)} values for the {len(surveys)} survey(s) {', '.join(surveys[:8])}"
            )
        return {survey: ([survey], value) for survey, value in zip(surveys, given, strict=True)}
    entries = {}
    for name, value in given.items():
        matching = [each for each in surveys if f" {each}".casefold().endswith(f" {name.strip()}".casefold())]
        if not matching:
            raise InputError(f"{key}.{name}: there is no such survey; there are {', '.join(surveys[:8])}")
        entries[name] = [name] if name in surveys else matching, value
    return entries
