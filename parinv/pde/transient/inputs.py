"""A term's records in time, placed on its mesh; and the series that drive any equation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.errors import InputError
from parinv.base.parallel import on_root
from parinv.base.randomness import Stream
from parinv.data.loggers import Loggers, read_loggers
from parinv.data.records.clock import Clock, seconds_in
from parinv.data.signals import Signal, read_signal
from parinv.data.tables.units import converted
from parinv.data.well_settings import MAX_LOGGED, Surveys
from parinv.inference.guesses import Guesses, GuessName, stated
from parinv.inference.run import Run
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation
from parinv.pde.model import USUAL_LOGGERS, Pde
from parinv.pde.settings import FieldForcing
from parinv.pde.siting import check_units, require_inside, wells_on
from parinv.pde.transient.drives import Drive

_WETTEST = 0.1
"""In m/d: three times the wettest place's mean."""


def loggers_on(domain: Domain, data: Any, pde: Pde, run: Run, stream: Stream, like: Loggers | None = None) -> Loggers:
    """From a term's data, or from further records on the clock of those that they are `like`."""
    given, (length, time) = (
        data if isinstance(data, Surveys) else Surveys(),
        pde.flow.labels if pde.flow else (None, None),
    )
    source: Any = (given.tests or given.file) if data is None or given is data else data
    if given.fluxes or given.surveys > 1:
        raise InputError(f"observations.{'fluxes' if given.fluxes else 'surveys'} is for steady flow; remove it")
    if source is None:
        return _planned(domain, given, pde, run, stream, Clock(seconds_in(time)))
    if idle := {"duration", "interval", "missing"} & {*given.keys_in_time}:
        raise InputError(f"observations.{min(idle)} has no effect beside a file of records; remove it")
    is_several = isinstance(source, Mapping) and all(
        isinstance(e, str | PathLike | pd.DataFrame) for e in source.values()
    )
    loggers = on_root(
        run.layout.world,
        lambda: read_loggers(
            {name: _table(each) for name, each in source.items()} if is_several else _table(source),
            given,
            domain.dimension,
            time_unit=time,
            length_unit=length,
            layers=pde.flow.layer_count if pde.flow else 1,
            is_section=domain.axes == ("x", "z"),
            like=like,
        ),
    )
    check_units(loggers.wells, domain, pde)
    require_inside(domain, loggers.wells)
    if not like or loggers.tests != [""]:
        return loggers
    if len(like.tests) > 1:
        raise InputError(
            f"{loggers.wells.source}: say which test these records are of, by a column `test` or predictions.tests"
        )
    return replace(loggers, tests=like.tests)


def _table(source: Any) -> Path | pd.DataFrame:
    return Path(source) if isinstance(source, str | PathLike) else pd.DataFrame(source)


def _planned(domain: Domain, given: Surveys, pde: Pde, run: Run, stream: Stream, clock: Clock) -> Loggers:
    if not (given.duration and given.interval):
        raise InputError("observations: give a file of records or, to have them made, a duration and an interval")
    places = (
        Surveys(file=given.wells, columns=given.columns)
        if given.wells
        else Surveys(sensors=given.sensors or USUAL_LOGGERS)
    )
    wells, count = wells_on(domain, places, pde, run, stream), round(given.duration / given.interval)
    if not 2 <= count <= MAX_LOGGED / len(wells.points):
        raise InputError(f"observations.interval: a record needs two readings, and all together at most {MAX_LOGGED:,}")
    loggers = Loggers.planned(wells, given.interval * np.arange(1.0, count + 1), given.quantity == "drawdown", clock)
    return loggers.where(stream.child("gaps").generator().random(len(loggers.times)) >= given.missing)


def own_drives(equation: Equation) -> list[Drive]:
    sources = {name: Path(each) if isinstance(each, str | PathLike) else each for name, each in equation.inputs.items()}
    return [
        Drive.dated(name, partial(read_signal, each, f"inputs.{name}", before="zero")) for name, each in sources.items()
    ]


def weather_drives(
    given: FieldForcing, loggers: Loggers, pde: Pde, guesses: Guesses
) -> tuple[FieldForcing, list[Drive]]:
    """With rain or evaporation, the forcing's mean is one driven scalar."""
    if not (given.rain or given.evaporation):
        return given, []
    if not isinstance(stated(given.mean), float):
        raise InputError("forcing.mean: beside rain or evaporation it must be a number")
    name, (length, time) = GuessName(guesses.prefix + "forcing.mean"), pde.flow.labels if pde.flow else (None, None)
    factor = guesses.name_of("forcing.mean", given.mean)
    drives = [Drive.of(name, Signal.constant(1.0 if factor else stated(given.mean)), factor)]
    for key, weather, sign in (("forcing.rain", given.rain, 1), ("forcing.evaporation", given.evaporation, -1)):
        if weather:
            factor, unit = (
                guesses.name_of(f"{key}.share", weather.share),
                f"{length}/{time}" if length and time else None,
            )
            read = partial(
                read_signal,
                weather.file,
                key,
                column=weather.column,
                before="mean",
                unit=unit,
                until=float(loggers.times.max()),
            )
            size = sign * weather.scale * (1.0 if factor else stated(weather.share))
            drives.append(Drive.dated(name, scaling(read, size), factor)._replace(is_weather=True))
            mean = weather.scale * drives[-1].signal("", loggers.clock).before / size
            if unit and (converted(mean, unit, "m/d") or 0.0) > _WETTEST:
                raise InputError(
                    f"{weather.file}: its mean of {mean:.3g} {unit} is more than falls anywhere; "
                    f"state the unit in the column's title, as in 'rain (mm)', or give {key}.scale"
                )
    return given.model_copy(update={"mean": name}), drives


def scaling(read: Callable[[Clock], Signal], scale: float, shift: float = 0.0) -> Callable[[Clock], Signal]:
    return lambda clock: scaled(read(clock), scale, shift)


def scaled(signal: Signal, scale: float, shift: float = 0.0) -> Signal:
    return Signal(signal.times, scale * signal.values + shift, scale * signal.before + shift)
