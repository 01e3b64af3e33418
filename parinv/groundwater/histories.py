"""An aquifer's stresses that vary in time, each turned into a scalar that a series drives."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from parinv.base.errors import InputError
from parinv.data.loggers import Loggers
from parinv.data.signals import Signal, is_series, read_signal
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.settings import Pumping
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.pde.settings import FieldFile
from parinv.pde.transient.drives import Drive
from parinv.pde.transient.inputs import scaled


class Histories:
    """Its `darcy` has a guess in the place of each series, which gives that stress a scalar by the name of its key."""

    def __init__(self, darcy: Darcy, crs: str | None, loggers: Loggers, guesses: Guesses) -> None:
        self._loggers, self._guesses, self._wells = loggers, guesses, darcy.wells(crs)
        self.drives: list[Drive] = []
        length, time = darcy.labels
        self._length, self._flux = length, f"{length}3/{time}" if length and time else None
        self.darcy = darcy.model_copy(
            update={
                "head": self._levels("model.head", darcy.head),
                "inflow": self._levels("model.inflow", darcy.inflow),
                "leakage": darcy.leakage and self._with("model.leakage", darcy.leakage, "head"),
                "rivers": [self._with(f"rivers.{each.name}", each, "stage") for each in darcy.rivers],
                "drains": [self._with(f"drains.{each.name}", each, "stage") for each in darcy.drains],
                "layers": [
                    each.model_copy(update={"head": self._levels(f"layers.{number}.head", each.head)})
                    if each.head
                    else each
                    for number, each in enumerate(darcy.layers, 1)
                ],
                "pumping": [self._pumped(each) for each in self._wells],
            }
        )

    def _with(self, place: str, section: Any, key: str) -> Any:
        return section.model_copy(update=self._levels(place, {key: getattr(section, key)}))

    def _levels(self, place: str, table: dict[str, Any]) -> dict[str, Any]:
        """Before its first time, a level is at its first value."""
        found = dict(table)
        for name, given in table.items():
            if varies(given):
                unit = None if place == "model.inflow" else self._length
                signal = self._signal(f"{place}.{name}", given, "first", unit)
                self.drives.append(Drive.of(f"{self._guesses.prefix}{place}.{name}", signal))
                found[name] = Guess(signal.before, std=1)
        return found

    def _pumped(self, well: Pumping) -> Pumping:
        key, tests = f"pumping.{well.name}.rate", self._loggers.tests
        rates: Any = well.rate
        if isinstance(rates, list) and not varies(rates):
            if len(rates) != len(tests):
                raise InputError(
                    f"{key}: it has {len(rates)} values for {len(tests)} test(s); a schedule is [[time, rate], ...]"
                )
            rates = dict(zip(tests, rates, strict=True))
        if isinstance(rates, dict):
            parts = [(f"{key}.{test}", rate, _in_test(test), test) for test, rate in rates.items()]
        else:
            others = {each.name.casefold() for each in self._wells} - {well.name.casefold()}
            parts = [(key, rates, lambda test: test.casefold() not in others, well.name)]
        peaks = []
        for place, rate, runs, test in parts:
            factor = self._guesses.name_of(place, rate, is_statistic=False)
            signal = self._signal(
                place, rate if varies(rate) else [(0.0, 1.0 if factor else stated(rate))], "zero", self._flux, test
            )
            self.drives.append(Drive(self._guesses.prefix + key, _while(runs, signal), factor))
            peaks.append(stated(rate) if factor else signal.values.max())
        return well.model_copy(update={"rate": Guess(float(np.max(peaks)), std=1)})

    def _signal(
        self, key: str, given: Any, before: Literal["zero", "first"], unit: str | None, test: str = ""
    ) -> Signal:
        clock = self._loggers.clock_of(test)
        if not isinstance(given, FieldFile):
            return read_signal(given, key, clock, before=before)
        signal = read_signal(given.file, key, clock, column=given.column, before=before, unit=unit)
        return scaled(signal, given.scale, given.shift)


def varies(given: Any) -> bool:
    """Whether it is a series in time."""
    return (
        is_series(given.file)
        if isinstance(given, FieldFile)
        else isinstance(given, list) and isinstance(given[0], tuple)
    )


def _in_test(name: str) -> Callable[[str], bool]:
    return lambda test: test.casefold() == name.casefold()


def _while(runs: Callable[[str], bool], signal: Signal) -> Callable[[str], Signal]:
    return lambda test: signal if runs(test) else Signal.constant(signal.before)
