"""An aquifer's stresses that vary in time, each turned into a scalar that a series drives."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.data.loggers import Loggers
from parinv.data.records.clock import Clock
from parinv.data.signals import Signal, is_series, read_signal
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.settings import Pumping
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.pde.settings import FieldFile
from parinv.pde.transient.drives import Drive
from parinv.pde.transient.inputs import scaling


class Histories:
    """Its `darcy` has a guess in the place of each series, which gives that stress a scalar by the name of its key."""

    def __init__(
        self, darcy: Darcy, crs: str | None, loggers: Loggers, further: Loggers | None, guesses: Guesses
    ) -> None:
        self._loggers, self._guesses, self._wells = loggers, guesses, darcy.wells(crs)
        self._tests = [*loggers.tests, *(further.tests if further else ())]
        self.notes: list[Note] = []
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
                key = f"{place}.{name}"
                self.drives.append(drive := Drive.dated(self._guesses.prefix + key, _reader(key, given, "first", unit)))
                signal = drive.signal("", self._loggers.clock)
                found[name], short = Guess(signal.before, std=1), self._loggers.times.max() - signal.times[-1]
                if isinstance(given, FieldFile) and short > 2 * np.diff(signal.times).max(initial=0.0):
                    self.notes.append(Note("records.ends_early", {"source": given.file.name, "short": short}))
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
            if strays := [name for name in rates if not any(map(_in_test(name), self._tests))]:
                known = f"there are {', '.join(self._tests)}" if any(self._tests) else "the records name none"
                raise InputError(f"{key}.{strays[0]}: there is no such test; {known}")
            parts = [(f"{key}.{test}", rate, _in_test(test)) for test, rate in rates.items()]
        else:
            others = {each.name.casefold() for each in self._wells} - {well.name.casefold()}
            parts = [(key, rates, lambda test: test.casefold() not in others)]
        peaks = []
        for place, rate, runs in parts:
            factor = self._guesses.name_of(place, rate, is_statistic=False)
            read = _reader(
                place, rate if varies(rate) else [(0.0, 1.0 if factor else stated(rate))], "zero", self._flux
            )
            self.drives.append(_while(runs, Drive.dated(self._guesses.prefix + key, read, factor)))
            peaks.append(stated(rate) if factor else read(self._loggers.clock).values.max())
        return well.model_copy(update={"rate": Guess(float(np.max(peaks)), std=1)})


def _reader(key: str, given: Any, before: Literal["zero", "first"], unit: str | None) -> Callable[[Clock], Signal]:
    if not isinstance(given, FieldFile):
        return partial(read_signal, given, key, before=before)
    read = partial(read_signal, given.file, key, column=given.column, before=before, unit=unit)
    return scaling(read, given.scale, given.shift)


def varies(given: Any) -> bool:
    """Whether it is a series in time."""
    return (
        is_series(given.file)
        if isinstance(given, FieldFile)
        else isinstance(given, list) and isinstance(given[0], tuple)
    )


def _in_test(name: str) -> Callable[[str], bool]:
    return lambda test: test.casefold() == name.casefold()


def _while(runs: Callable[[str], bool], drive: Drive) -> Drive:
    return drive._replace(signal=lambda test, clock: drive.signal(test, clock) if runs(test) else Signal.constant(0.0))
