"""A MODFLOW model's stress periods beside a job's records, forcing and forecasts."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.errors import InputError, SolveError
from parinv.base.notes import Note
from parinv.data.loggers import Loggers
from parinv.data.records.clock import Clock
from parinv.data.signals import Signal
from parinv.groundwater.cell_stresses import DEPARTURES
from parinv.groundwater.cells import Cells
from parinv.groundwater.changes import changed
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.modflow import Modflow
from parinv.groundwater.periods import Periods
from parinv.groundwater.settings import Adjusted
from parinv.inference.guesses import Guesses, GuessName, stated
from parinv.inference.total import parameters_of
from parinv.pde.settings import FieldForcing
from parinv.pde.transient.drives import Drive, Drives
from parinv.pde.transient.inputs import scaled
from parinv.storage.results import Result

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_SAME_START = 0.01
"""Of the range of the heads."""


def with_recharge(
    model: Modflow, drives: list[Drive], given: FieldForcing, guesses: Guesses
) -> tuple[FieldForcing, list[Drive]]:
    """forcing.mean stands for the recharge's mean in time, and scales that of every period."""
    if model.recharge_series is None and not model.departures:
        return given, drives
    if not isinstance(stated(given.mean), float):
        raise InputError("forcing.mean: beside a recharge that changes between stress periods it must be a number")
    factor = guesses.name_of("forcing.mean", given.mean)
    size, name = 1.0 if factor else stated(given.mean), GuessName(guesses.prefix + "forcing.mean")
    if model.recharge_series is not None:
        signal = model.periods.signal(model.recharge_series, after=1.0)
        if given.rain or given.evaporation:  # the weather's drives bring the mean itself
            return given, [*drives, Drive.of(name, scaled(signal, size, -size), factor)._replace(is_weather=True)]
        return given.model_copy(update={"mean": name}), [
            *drives,
            Drive.of(name, scaled(signal, size), factor)._replace(is_weather=True),
        ]
    if not model.mean_recharge:
        return given, drives
    return given, [
        Drive.of(each.name, scaled(each.signal("", Clock()), size / model.mean_recharge), factor)
        if each.name.startswith(guesses.prefix + DEPARTURES)
        else each
        for each in drives
    ]


def on_clock(periods: Periods, drives: list[Drive]) -> list[Drive]:
    def moved(drive: Drive) -> Drive:
        def signal(test: str, clock: Clock) -> Signal:
            own = drive.signal(test, clock)
            return replace(own, times=own.times + periods.start_on(clock))

        return drive._replace(signal=signal)

    return [moved(each) for each in drives]


def notes_on_times(periods: Periods, loggers: Loggers) -> list[Note]:
    """Records that the periods miss altogether are refused."""
    if not periods.is_transient:
        return []
    starts = np.array([periods.start_on(loggers.clock_of(test)) for test in loggers.tests])
    times, end, notes = loggers.times - starts[loggers.test], periods.edges[-1], []
    is_dated = loggers.clock.start is not None
    if times.min() > end or times.max() <= 0:
        spans = [0, end, times.min(), times.max()]
        said = periods.clock.dates(spans) if is_dated and periods.clock.start else [f"{each:g}" for each in spans]
        raise InputError(
            f"{periods.path}: the transient periods run from {said[0]} to {said[1]}, "
            f"but the readings from {said[2]} to {said[3]}"
        )
    if is_dated and periods.clock.start is None:
        notes.append(Note("modflow.undated", {"date": str(loggers.clock.dates([0])[0])}))
    if late := int(np.sum(times > end * (1 + 1e-9))):
        notes.append(Note("modflow.outlasted", {"readings": late}))
    return notes


def refuse_hidden_changes(darcy: Darcy, drives: list[Drive], forcing: FieldForcing, prefix: str) -> None:
    """A guess that a driven scalar has taken in is out of a forecast's reach."""
    factors = {each.factor for each in drives}
    for name, scenario in darcy.forecasts.items():
        after = changed(darcy, forcing, scenario, f"forecasts.{name}", prefix)
        for package, before in ((package.lower(), each) for package, each in darcy.packages.items()):
            for part in Adjusted.model_fields:
                key, now = f"model.packages.{package}.{part}", after.darcy.packages.get(package, Adjusted())
                is_changed = prefix + key in after.moves or getattr(now, part) != getattr(before, part)
                if is_changed and prefix + key in factors:
                    raise InputError(
                        f"forecasts.{name}: it cannot change {key}, which is a guess on a stress that changes between "
                        "periods; state that as a number"
                    )


def note_start(result: Result, model: Modflow, cells: Cells, fields: list[str], simulator: "RecordSimulator") -> None:
    """Whether IC is the steady state that takes its place, judged with the model's own conductivities."""
    forms, drives = simulator.forms, Drives(simulator.drives, simulator.loggers)
    own = {name: mean for name, mean in zip(fields, cells.means, strict=True) if name in simulator.fields}
    parameters = parameters_of(forms.names, drives.joined({**simulator.start(), **own}, drives.before))
    with suppress(SolveError):  # then the run is told of that, if it matters
        heads = simulator.newton.states(parameters, np.zeros((1, forms.forcing.modes)))[0, 0]
        if (gap := cells.gap_to_start(heads[: forms.size])) > _SAME_START * np.ptp(model.start[model.active]) + 1e-3:
            result.note("modflow.start", gap=gap)
