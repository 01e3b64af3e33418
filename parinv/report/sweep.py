"""A sweep's outcomes against its settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from parinv.report.style import new_figure
from parinv.stored import Stored

_LEGIBLE = 10
"""The colours that can be told apart, and the labels that fit along an axis."""
_MOST_ROWS = 16
_SHADES = colormaps["viridis"]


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
    if len(rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} of {len(rows):,} values of {plot['rows']}."
        rows = rows[:_MOST_ROWS]
    x, lines = plot["x"], plot["lines"]
    labels = table[lines].map(_or_usual).agg(", ".join, axis=1) if lines else pd.Series("", table.index)
    labels = labels[table[lines].notna().all(axis=1)]
    names = labels.unique()
    is_crowded = len(names) > _LEGIBLE or table[x].nunique() > _LEGIBLE**2
    colours = dict(zip(names, _colours(len(names)), strict=True))
    figure, grid = new_figure(caption, len(rows), len(outcomes), (3.8, 3.0))
    for (title, cases), panels in zip(rows, grid, strict=True):
        for outcome, axes in zip(outcomes, panels, strict=True):
            points = cases.groupby([labels, x], sort=False)[outcome].agg(["mean", "min", "max"])
            points = points.reset_index(names=["line", "x"])
            (_draw_dots if is_crowded else _draw_lines)(axes, points, colours)
            _mark_values(axes, cases[x])
            axes.set(xlabel=x, ylabel=outcome, title=f"{plot['rows']} = {_or_usual(title)}" * bool(plot["rows"]))
    if lines:
        named = names[np.linspace(0, len(names) - 1, min(len(names), _LEGIBLE)).round().astype(int)]
        keys = [Line2D([], [], color=colours[name], marker="o", ms=4, ls="") for name in named]
        heading = ", ".join(lines) + f" ({len(named)} of {len(names):,})" * (len(named) < len(names))
        figure.legend(keys, named, title=heading, loc="outside upper center", ncols=2 * len(outcomes))
        figure.set_figheight(figure.get_figheight() + 0.1 * len(named) / len(outcomes))
    yield "sweep", figure


def _usual_plot(table: pd.DataFrame, settings: list[str]) -> dict[str, Any]:
    varied = [name for name in settings if name != "seed" and (name == "label" or table[name].notna().all())]
    numeric = [name for name in varied if pd.api.types.is_numeric_dtype(table[name])]
    x = (numeric[-1:] or varied or settings or ["case"])[0]
    answers = [name for name in table if name.startswith("parameters.") and name not in settings][:3]
    y = answers or ["rmse" if "rmse" in table else "objective"]
    return {"x": x, "y": y, "lines": [name for name in varied if name != x][:2], "rows": None}


def _colours(count: int) -> list[Any]:
    """Lines too many to tell apart are shaded in their order."""
    return [f"C{line}" for line in range(count)] if count <= _LEGIBLE else list(_SHADES(np.linspace(0, 0.9, count)))


def _draw_lines(axes: Any, points: pd.DataFrame, colours: dict[str, Any]) -> None:
    numeric = pd.api.types.is_numeric_dtype(points["x"])
    for name, line in (points.sort_values("x") if numeric else points).groupby("line", sort=False):
        spread = [(line["mean"] - line["min"]).clip(0), (line["max"] - line["mean"]).clip(0)]
        style = "o-" if numeric else "o"
        axes.errorbar(line["x"], line["mean"], spread, fmt=style, color=colours[str(name)], ms=4, elinewidth=0.5)


def _draw_dots(axes: Any, points: pd.DataFrame, colours: dict[str, Any]) -> None:
    shades = [colours[name] for name in points["line"]]
    axes.scatter(points["x"], points["mean"], s=4, color=shades, linewidths=0)
    axes.vlines(points["x"], points["min"], points["max"], colors=shades, linewidths=0.3)


def _mark_values(axes: Any, values: pd.Series) -> None:
    ticks = values.dropna().unique()
    if not pd.api.types.is_numeric_dtype(values):
        axes.tick_params("x", labelrotation=20)
        if len(ticks) > 2 * _LEGIBLE:
            axes.xaxis.set_major_locator(MaxNLocator(_LEGIBLE // 2, integer=True))
    elif 0 < 20 * values.min() <= values.max() and not (len(ticks) > _LEGIBLE and _is_even(ticks)):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(NullLocator())
        if len(ticks) <= _LEGIBLE:
            axes.set_xticks(sorted(ticks))


def _is_even(values: Any) -> bool:
    """Their median is nearer the middle of a linear axis than that of a logarithmic one."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return bool(2 * middle > (low + high) / 2 + np.sqrt(low * high))


def _or_usual(setting: Any) -> str:
    return str(setting) or "as in the job"
