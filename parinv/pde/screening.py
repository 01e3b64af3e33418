"""The readings of wells that are set aside before a fit, such as a mistyped head or a logger's code for none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Moments
from parinv.data.wells import Wells
from parinv.storage.results import Result
from parinv.uncertainty.screening import Outlier, outliers

_NAMED = 10


def screened(readings: Array, moments: Moments) -> tuple[Array, list[Outlier]]:
    """With gaps for the outliers."""
    readings, aside = readings.copy(), outliers(readings, moments)
    for survey, well, _ in aside:
        readings[survey, well] = np.nan
    return readings, aside


def add_set_aside(result: Result, wells: Wells, aside: Sequence[Outlier]) -> None:
    """`wells` are as they were given."""
    result.summary["readings_set_aside"] = len(aside)
    rows = [
        {
            "name": wells.names[well],
            "survey": wells.surveys[survey],
            "place": wells.places[well],
            "observed": wells.readings[survey, well] / wells.scales[well],
            "expected": expected / wells.scales[well],
        }
        for survey, well, expected in aside
    ]
    if rows:
        result.tables["set_aside"] = pd.DataFrame(rows)
        result.note(
            "field.set_aside",
            readings=[row | {"place": Path(row["place"]).name} for row in rows[:_NAMED]],
            count=len(rows),
        )
