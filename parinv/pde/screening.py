"""The readings of wells that are set aside before a fit, such as a mistyped head or a logger's code for none."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Moments
from parinv.data.wells import Wells
from parinv.storage.results import Result
from parinv.uncertainty.screening import Outlier, outliers

_FLOOR, _NAMED = 0.02, 10


def span(readings: Array) -> float:
    return float(np.nanmax(readings) - np.nanmin(readings))


def least_noise(readings: Array) -> float:
    """It stands for what the mesh, a small ensemble and a linearisation miss."""
    return _FLOOR * span(readings)


def with_noise(moments: Moments, noise: float, readings: Array) -> Moments:
    variance = max(noise, least_noise(readings)) ** 2 or 1.0
    return Moments(moments.mean, moments.covariance + variance * np.eye(len(moments.mean)))


def screened(readings: Array, moments_for: Callable[[Array], Moments]) -> tuple[Array, list[Outlier]]:
    """With gaps for the outliers. A gross one distorts the moments that they are judged by, hence the rounds."""
    readings, aside = readings.copy(), []
    while found := outliers(readings, moments_for(readings)):
        aside += found
        for survey, well, _ in found:
            readings[survey, well] = np.nan
    return readings, sorted(aside)


def add_set_aside(result: Result, wells: Wells, aside: Sequence[Outlier]) -> None:
    """`wells` are as they were given."""
    result.summary["readings_set_aside"] = len(aside)
    rows = [
        {
            "name": wells.names[well],
            "survey": wells.surveys[survey],
            "place": wells.places[well],
            "observed": wells.readings[survey, well],
            "expected": expected,
        }
        for survey, well, expected in aside
    ]
    if rows:
        result.tables["set_aside"] = pd.DataFrame(rows)
        result.note("field.set_aside", readings=rows[:_NAMED], count=len(rows))
