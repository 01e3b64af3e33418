"""The statistics of records in time, as they are stated or guessed."""

from dataclasses import replace
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.loggers import Loggers
from parinv.data.wells import Wells
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.inference.settings import RecordErrors
from parinv.inference.unknowns import Values
from parinv.pde.noise import WellNoise
from parinv.problem.definition import Term

_FACTOR = 10.0
"""A drift that is left out is guessed to be as large as the noise, to within this."""


class RecordStatistics:
    """Each is a number or the name of a scalar."""

    def __init__(self, term: Term, loggers: Loggers, duration: Any, guesses: Guesses) -> None:
        """The `duration` of the random forcing is None if there is none."""
        errors, wells, series = term.errors or RecordErrors(), loggers.wells, loggers.well
        if loggers.has_readings:  # a noise that is left out is guessed from how much the records vary
            means = np.bincount(series, loggers.values) / np.bincount(series).clip(1)
            wells = replace(wells, surveys=["all"], readings=loggers.values - means[series])
        self.noise = WellNoise(term.noise, wells, guesses)
        drift, first = errors.drift, self.noise.first(guesses.scalars)
        if term.score.kind == "least-squares":
            if stated(drift):
                raise InputError("observations.drift has no effect under the least-squares score; remove it")
            drift = 0.0
        elif drift is None:
            drift = Guess(first, factor=_FACTOR) if guesses.by_default and isinstance(first, float) and first else 0.0
        persistence = (
            errors.persistence
            if guesses.by_default or "persistence" in errors.model_fields_set
            else stated(errors.persistence)
        )
        self._given = {
            "drift": guesses.resolved("observations.drift", drift),
            "persistence": guesses.resolved("observations.persistence", persistence) if stated(drift) else 1.0,
            "offset": guesses.resolved("observations.offset", errors.offset),
            "duration": guesses.resolved("forcing.duration", duration),
        }
        self.stated_duration = stated(duration)
        self.names = [each for each in (self.noise.name, *self._given.values()) if isinstance(each, str)]

    def noises(self, values: Values, wells: Wells) -> Array:
        return self.noise.at(self.noise.size(values), wells)

    def drift(self, values: Values) -> float:
        return self._value("drift", values)

    def persistence(self, values: Values) -> float:
        return self._value("persistence", values)

    def offset(self, values: Values) -> float | None:
        return self._value("offset", values)

    def duration(self, values: Values) -> float:
        return self._value("duration", values)

    def _value(self, key: str, values: Values) -> Any:
        return float(values[given][0]) if isinstance(given := self._given[key], str) else given
