"""A sweep's outcomes against its settings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from parinv.report.style import new_figure
from parinv.stored import Stored


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if stored.command != "sweep":
        return
    table = stored.table("sweep")
    plot = stored.job["sweep"]["plot"] or _usual_plot(table, stored.summary["settings"])
    outcomes = [name for name in plot["y"] if name in table and pd.api.types.is_numeric_dtype(table[name])]
    if not outcomes or not all(name in table for name in (plot["x"], *plot["lines"], *filter(None, [plot["rows"]]))):
        return
    rows = list(table.groupby(plot["rows"], sort=False)) if plot["rows"] else [("", table)]
    caption = "The mean over the cases that share a point, with their range."
    figure, grid = new_figure(caption, len(rows), len(outcomes), (3.8, 3.0))
    for (title, cases), panels in zip(rows, grid, strict=True):
        for outcome, axes in zip(outcomes, panels, strict=True):
            _draw(axes, cases, plot["x"], outcome, plot["lines"])
            axes.set(
                xlabel=plot["x"], ylabel=outcome, title=f"{plot['rows']} = {_or_usual(title)}" * bool(plot["rows"])
            )
    if plot["lines"]:
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2 * len(outcomes))
    yield "sweep", figure


def _usual_plot(table: pd.DataFrame, settings: list[str]) -> dict[str, Any]:
    varied = [name for name in settings if name != "seed" and (name == "label" or table[name].notna().all())]
    numeric = [name for name in varied if pd.api.types.is_numeric_dtype(table[name])]
    x = (numeric[-1:] or varied or settings or ["case"])[0]
    answers = [name for name in table if name.startswith("parameters.") and name not in settings][:3]
    y = answers or ["rmse" if "rmse" in table else "objective"]
    return {"x": x, "y": y, "lines": [name for name in varied if name != x][:2], "rows": None}


def _draw(axes: Any, cases: pd.DataFrame, x: str, y: str, lines: list[str]) -> None:
    numeric = pd.api.types.is_numeric_dtype(cases[x])
    for names, line in cases.groupby(lines, sort=False) if lines else [((), cases)]:
        found = line.groupby(x, sort=numeric)[y].agg(["mean", "min", "max"])
        spread = [(found["mean"] - found["min"]).clip(0), (found["max"] - found["mean"]).clip(0)]
        label = ", ".join(map(_or_usual, names))
        axes.errorbar(
            found.index, found["mean"], spread, fmt="o-" if numeric else "o", ms=4, elinewidth=0.5, label=label
        )
    if not numeric:
        axes.tick_params("x", labelrotation=20)
    elif 0 < 20 * cases[x].min() <= cases[x].max():
        ticks = sorted(cases[x].dropna().unique())
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())


def _or_usual(setting: Any) -> str:
    return str(setting) or "as in the job"
