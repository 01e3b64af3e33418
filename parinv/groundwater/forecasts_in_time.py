"""Bands of heads, drawdowns and fluxes over the time after the records, under changed stresses.

Each draw from the posterior carries the records on, and adds what the changes do to the steady state of the present.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.forecasts import OneForecast, nested, summarised
from parinv.groundwater.futures import Futures
from parinv.inference.unknowns import Values
from parinv.pde.transient.sequel import Sequel
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_TIMES, _TOLD_EVERY = 24, 20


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
        layout, tables = self._run.layout, []
        for each in self._each:
            lags, own = _lags(self._scenarios[each.name].duration or sequel.end - sequel.start, sequel.interval), []
            heads_of = sequel.drawer(lags)
            for first in range(0, each.samples, layout.groups):
                self._run.pause()
                if first % _TOLD_EVERY < layout.groups:
                    self._run.progress.update(f"forecasting '{each.name}': draw {first + 1:,} of {each.samples:,}")
                sample = posterior.local_sample(number := first + layout.across.rank)
                with suppress(SolveError):
                    own += (
                        [self._outcome(each, sample, number, lags, sequel, heads_of)] if number < each.samples else []
                    )
            draws = np.array(layout.across.allreduce(own))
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

    def _outcome(
        self,
        forecast: OneForecast,
        values: Values,
        number: int,
        lags: Array,
        sequel: Sequel,
        heads_of: Callable[[Values, int], Array],
    ) -> Array:
        """(lags, unchanged and changed, rows)"""
        rows = forecast.in_time(sequel.present(values), lags, self._substeps)
        heads = np.flatnonzero(forecast.rows["quantity"] == "head")
        heads = heads[[self._wells.names.index(name) for name in sequel.loggers.wells.names]]
        rows[:, :, heads] += heads_of(values, number)[:, None] - rows[:, :1, heads]
        return rows


def _lags(duration: float, interval: float | None) -> Array:
    """Closer at first, where heads change fastest."""
    lags = duration * np.linspace(0, 1, _TIMES + 1)[1:] ** 2
    return np.unique(np.rint(lags / interval).clip(1)) * interval if interval else lags
