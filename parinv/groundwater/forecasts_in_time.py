"""Bands of heads, drawdowns and fluxes over the time after the records, under changed stresses.

Each draw from the posterior carries the records on, and adds what the changes do to the steady state of the present.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.forecasts import OneForecast, nested, summarised, tell_progress
from parinv.groundwater.futures import Futures
from parinv.inference.unknowns import Values
from parinv.pde.transient.sequel import Sequel
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_TIMES = 24


class ForecastsInTime:
    """Building it checks them all, and solves nothing. Every rank makes one."""

    def __init__(self, darcy: Darcy, simulator: "RecordSimulator", prefix: str) -> None:
        self._run, self._substeps, futures = (
            simulator.run,
            simulator.pde.solver.substeps or 2,
            Futures(darcy, simulator, prefix),
        )
        self._scenarios, self._wells = darcy.forecasts, simulator.loggers.wells
        for name, each in darcy.forecasts.items():
            if each.recharge == "same" or "forcing.std" in {**each.scale, **each.shift, **each.set}:
                raise InputError(
                    f"forecasts.{name}: with a storage the random recharge goes on as it was, from the records' end"
                )
        self._each = [OneForecast(name, each, futures, self._wells) for name, each in darcy.forecasts.items()]

    def add_to(self, result: Result, values: Values, posterior: Posterior, sequel: Sequel) -> None:
        """The groups divide the draws. One at which a step has no solution is left out, and counted."""
        tables = []
        for each in self._each:
            lags = _lags(self._scenarios[each.name].duration or sequel.end - sequel.start, sequel.interval)
            draws = self._draws(each, lags, posterior, sequel)
            if len(draws) < each.samples:
                result.note(
                    "aquifer.failed_draws", name=each.name, failed=each.samples - len(draws), count=each.samples
                )
            for number, lag in enumerate(lags if len(draws) > 1 else ()):
                tables.append(summarised(each.rows.assign(time=sequel.end + lag, after=lag), draws[:, number]))
        if tables:
            table = result.tables["forecasts"] = pd.concat(tables, ignore_index=True)
            if (clock := sequel.loggers.clock).start is not None:
                table.insert(table.columns.tolist().index("after"), "date", clock.dates(table["time"]))
            result.summary["forecasts"] = nested(table)

    def _draws(self, forecast: OneForecast, lags: Array, posterior: Posterior, sequel: Sequel) -> Array:
        """(draws, lags, unchanged and changed, rows)"""
        heads, heads_of = np.flatnonzero(forecast.rows["quantity"] == "head"), sequel.drawer(lags)
        heads = heads[[self._wells.names.index(name) for name in sequel.loggers.wells.names]]

        def draw(number: int) -> Array | None:
            tell_progress(self._run, f"forecasting '{forecast.name}'", number, forecast.samples)
            values = posterior.local_sample(number)
            with suppress(SolveError):
                rows = forecast.in_time(sequel.present(values), lags, self._substeps)
                rows[:, :, heads] += heads_of(values, number)[:, None] - rows[:, :1, heads]
                return rows
            return None

        found = self._run.layout.across.allreduce(self._run.in_turns(forecast.samples, draw))
        return np.array([each for each in found if each is not None])


def _lags(duration: float, interval: float | None) -> Array:
    """Closer at first, where heads change fastest."""
    lags = duration * np.linspace(0, 1, _TIMES + 1)[1:] ** 2
    return np.unique(np.rint(lags / interval).clip(1)) * interval if interval else lags
