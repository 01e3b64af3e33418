"""Heads, drawdowns and fluxes under changed stresses: draws from the posterior, run through the whole model."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.data.wells import Wells
from parinv.groundwater.changes import changed
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.futures import Future, Futures, Steady
from parinv.groundwater.settings import Scenario, Threshold
from parinv.inference.run import Run
from parinv.inference.unknowns import Values
from parinv.pde.seen import SeenForcing
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_TOLD_EVERY, _MOST_NAMED = 20, 12

Presents = dict[tuple[Future, bool], Steady]


class OneForecast:
    """The aquifer as it is beside the aquifer as it would be, under the same field and the same random recharge."""

    def __init__(self, name: str, scenario: Scenario, futures: Futures, wells: Wells) -> None:
        self.name, self.samples, place = name, scenario.samples, f"forecasts.{name}"
        after = changed(futures.darcy, futures.forcing, scenario, place, futures.prefix)
        try:
            self._before, self._after = futures.pair(after.darcy, after.forcing)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        flow, modes = self._after.solver.flow, {self._before.forcing.modes, self._after.forcing.modes}
        self.modes, self._moves = max(modes), after.moves
        self.keeps_recharge = scenario.recharge == "same" and len(modes) == 1 and self.modes > 0
        self._outlets = outlets = flow.outlets
        pumped = [each for each in flow.wells if each.name not in wells.names]
        names = [*wells.names, *(each.name for each in pumped)]
        layers = np.array([*(each.layer for each in wells.channels), *(each.layer - 1 for each in pumped)], int)
        self._sensors = self._after.sensors_at(
            np.vstack([wells.points, np.reshape([each.place for each in pumped], (-1, 2))]), layers
        )
        self.rows = pd.DataFrame(
            {
                "forecast": name,
                "name": [*outlets, *names, *names],
                "quantity": np.repeat(["flux", "head", "drawdown"], [len(outlets), len(names), len(names)]),
            }
        )
        if futures.darcy.layer_count > 1:
            self.rows["layer"] = [*[np.nan] * len(outlets), *layers + 1, *layers + 1]
        self.rows["threshold"] = self._thresholds(scenario.thresholds, f"{place}.thresholds")
        self._centres: tuple[Array, Array] | None = None

    def centre_on(self, values: Values) -> None:
        """All draws start from the heads here, whichever group has them."""
        with suppress(SolveError):
            self._centres = self._before.solved(values).heads, self._after.solved(self._moved(values)).heads

    def outcome(self, values: Values, draw: Array, presents: Presents) -> tuple[Array, list[str]]:
        """Rows of present and of changed values, and the wells that fall short. Forecasts share the `presents`."""
        centres, key = self._centres, (self._before, self.keeps_recharge)
        self._before.solver.system.afresh()
        self._after.solver.system.afresh()
        if key not in presents:
            presents[key] = self._before.solved(values, draw, centres[0] if centres else None)
        before = presents[key]
        after = self._after.solved(
            self._moved(values), draw, before.heads + (centres[1] - centres[0] if centres else 0)
        )
        return self._rows(before, after), after.falling_short

    def in_time(self, values: Values, lags: Array, substeps: int) -> Array:
        """Those rows at so long after the changes, under the mean recharge."""
        self._before.solver.system.afresh()
        before = self._before.solved(values)
        return np.array(
            [
                self._rows(before, each)
                for each in self._after.stepped(self._moved(values), before.heads, lags, substeps)
            ]
        )

    def _rows(self, before: Steady, after: Steady) -> Array:
        present, heads = self._sensors.read(np.array([before.heads, after.heads]))
        now = [*(before.fluxes.get(name, 0.0) for name in self._outlets), *present, *0 * present]
        return np.array([now, [*(after.fluxes[name] for name in self._outlets), *heads, *present - heads]])

    def _moved(self, values: Values) -> Values:
        return {**values, **{name: scale * values[name] + shift for name, (scale, shift) in self._moves.items()}}

    def _thresholds(self, given: Mapping[str, float | Threshold], place: str) -> Array:
        rows, thresholds = self.rows, np.full(len(self.rows), np.nan)
        for name, stated in given.items():
            known = rows["quantity"][is_named := rows["name"].str.casefold() == name.casefold()].tolist()
            if not known:
                names = ", ".join(rows["name"].unique()[:20])
                raise InputError(f"{place}.{name}: no well, river, drain or boundary has that name; there are {names}")
            if not isinstance(stated, Threshold):
                stated = Threshold(head=stated) if "head" in known else Threshold(flux=stated)
            for quantity, value in stated.model_dump(exclude_none=True).items():
                if quantity not in known:
                    raise InputError(f"{place}.{name}.{quantity}: it has only a {' and a '.join(dict.fromkeys(known))}")
                thresholds[is_named & (rows["quantity"] == quantity)] = value
        return thresholds


class Forecasts:
    """Building it checks them all, and solves nothing. Every rank makes one."""

    def __init__(self, darcy: Darcy, simulator: "FieldSimulator", prefix: str) -> None:
        """`darcy` has the rates of the present."""
        self._run, futures, wells = simulator.run, Futures(darcy, simulator, prefix), simulator.wells.sites()
        if simulator.term.held_out is not None:
            wells = wells.joined(simulator.accepted(simulator.term.held_out).sites())
        self._stream = simulator.stream.child("future forcing")
        self._each = [OneForecast(name, each, futures, wells) for name, each in darcy.forecasts.items()]

    def add_to(
        self, result: Result, values: Values, posterior: Posterior, seen_forcing: Callable[[], SeenForcing]
    ) -> None:
        """The groups divide the draws. One at which the aquifer has no steady state is left out, and counted."""
        seen = seen_forcing() if any(each.keeps_recharge for each in self._each) else None
        for each in self._each:
            each.centre_on(values)
        most, modes = max(each.samples for each in self._each), max(each.modes for each in self._each)

        def draw(number: int) -> dict[str, tuple[Array, list[str]]]:
            tell_progress(self._run, "forecasting", number, most)
            sample, [fresh] = posterior.local_sample(number), self._stream.normal(range(number, number + 1), modes)
            same, presents, found = cache(partial(seen.given, sample, fresh, number)) if seen else None, Presents(), {}
            for each in self._each:
                if number < each.samples:
                    with suppress(SolveError):
                        found[each.name] = each.outcome(
                            sample, same() if same and each.keeps_recharge else fresh, presents
                        )
            return found

        drawn, tables = self._run.layout.across.allreduce(self._run.in_turns(most, draw)), []
        for each in self._each:
            outcomes = [found[each.name] for found in drawn if each.name in found]
            draws, short = np.array([rows for rows, _ in outcomes]), Counter(n for _, names in outcomes for n in names)
            result.note(
                "aquifer.short_wells",
                name=each.name,
                shares={n: short[n] / len(draws) for n in sorted(short)[:_MOST_NAMED]},
            )
            if len(draws) < each.samples:
                result.note(
                    "aquifer.failed_draws", name=each.name, failed=each.samples - len(draws), count=each.samples
                )
            tables += [summarised(each.rows, draws)] if len(draws) > 1 else []
        if tables:
            table = result.tables["forecasts"] = pd.concat(tables, ignore_index=True)
            result.summary["forecasts"] = nested(table)


def tell_progress(run: Run, what: str, number: int, count: int) -> None:
    """The group that speaks has the first draws, and the others keep pace with it."""
    done = number * run.layout.groups
    if done % _TOLD_EVERY < run.layout.groups:
        run.progress.update(f"{what}: draw {done + 1:,} of {count:,}")


def summarised(rows: pd.DataFrame, draws: Array) -> pd.DataFrame:
    present, after = draws[:, 0], draws[:, 1]
    # By this rule a further draw falls between two quantiles as often as they say, however few there are.
    low, middle, high = np.quantile(after, [0.05, 0.5, 0.95], axis=0, method="weibull")
    thresholds = rows["threshold"].to_numpy()
    below = np.where(np.isnan(thresholds), np.nan, np.mean(after < thresholds, axis=0))
    figures = {"present": np.median(present, axis=0), "mean": after.mean(axis=0), "std": after.std(axis=0, ddof=1)}
    figures |= {"5%": low, "50%": middle, "95%": high}
    changes = np.quantile(after - present, [0.05, 0.5, 0.95], axis=0, method="weibull")
    figures |= {"change_5%": changes[0], "change_50%": changes[1], "change_95%": changes[2], "threshold": thresholds}
    return rows.drop(columns="threshold").assign(**figures, chance_below=below, chance_above=1 - below)


def nested(table: pd.DataFrame) -> dict[str, dict[str, dict[str, dict[str, float]]]]:
    """The fluxes, and whatever has a threshold; at the last time, if there are several."""
    found: dict[str, dict[str, dict[str, dict[str, float]]]] = {name: {} for name in table["forecast"]}
    for _, row in table[(table["quantity"] == "flux") | table["threshold"].notna()].iterrows():
        found[row["forecast"]].setdefault(row["name"], {})[row["quantity"]] = row["present":].dropna().to_dict()
    return found
