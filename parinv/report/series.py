"""Time series: the score against each parameter, and the ensemble against the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from parinv.report.style import FITTED, OBSERVED, TRUE, new_figure, time_axis
from parinv.stored import Stored

_MOST_PANELS, _SHOWN_BATCHES, _ENOUGH_FOR_QUANTILES = 8, 3, 40


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "profiles" in stored:
        yield "score", _profiles(stored)
    if "series/quantiles" in stored:
        yield "ensemble", _series(stored, "series", "The fitted model against the data.")
    elif "series/observed" in stored:
        yield "observations", _series(stored, "series", "The first batches of the made records.")
    if "features/quantiles" in stored:
        yield "features", _series(stored, "features", "The scored features of the fitted model and of the data.")


def _profiles(stored: Stored) -> Figure:
    estimates, truth = stored.summary["parameters"], stored.summary.get("truth", {})
    names = [name for index, name in enumerate(estimates) if f"profiles/{index}" in stored]
    caption = "The score against each parameter" + (
        ", with the others at their estimates." if estimates.keys() - names[:1] else "."
    )
    columns = min(len(names), 3)
    figure, grid = new_figure(caption, -(-len(names) // columns), columns)
    for index, (name, axes) in enumerate(zip(names, grid.flat, strict=False)):
        points = np.append(stored[f"profiles/{index}/parameter"], estimates[name])
        scores = np.append(stored[f"profiles/{index}/score"], stored.summary["objective"])
        order = np.argsort(points)
        axes.plot(points[order], scores[order], ".-", color=FITTED)
        axes.plot(points[-1], scores[-1], "o", color=FITTED)
        title = f"estimate {points[-1]:.4g}"
        if name in truth:
            axes.axvline(truth[name], color=TRUE, linestyle="--", linewidth=1)
            title += f", truth {truth[name]:.4g} (dashed)"
        # One far point can be so much worse than the rest that it would flatten them.
        least, usual = np.nanmin(scores), np.nanquantile(scores, 0.75)
        if np.nanmax(scores) - least > 4 * (usual - least) > 0:
            axes.set_ylim(least - 0.15 * (usual - least), least + 3 * (usual - least))
        axes.locator_params("x", nbins=5)
        if points.min() > 0 and points.max() >= 100 * points.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=name, ylabel="mean score", title=title)
    for axes in grid.flat[len(names) :]:
        axes.set_visible(False)
    return figure


def _series(stored: Stored, view: str, caption: str) -> Figure:
    names, times, observed = (stored[f"{view}/{key}"] for key in ("names", "times", "observed"))
    times, time_label = time_axis(stored, view, times)
    figure, grid = new_figure(caption, min(len(names), _MOST_PANELS), size=(8.4, 2.3))
    for channel, (name, axes) in enumerate(zip(names, grid.flat, strict=False)):
        batches = observed[..., channel]
        if f"{view}/quantiles" in stored:
            _draw_ensemble(axes, times, stored[f"{view}/quantiles"][..., channel], batches)
        style = {"marker": ".", "linestyle": "", "markersize": 3} if _is_sparse(batches[0]) else {"linewidth": 0.6}
        shown = batches[:_SHOWN_BATCHES]
        label = "data" if len(batches) == 1 else f"data: {len(shown)} batches"
        axes.plot(times, shown.T, color=OBSERVED, alpha=0.75, **style)[0].set_label(label)
        axes.set_ylabel(name)
    grid.flat[-1].set_xlabel(time_label)
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def _draw_ensemble(axes: Any, times: Any, quantiles: Any, batches: Any) -> None:
    low, lower, median, upper, high = quantiles
    if not (high > low).any():
        axes.plot(times, median, color=FITTED, linewidth=2, label="model")
        return
    axes.fill_between(times, low, high, color=FITTED, alpha=0.18, linewidth=0, label="model: 90%")
    axes.fill_between(times, lower, upper, color=FITTED, alpha=0.3, linewidth=0, label="model: 50%")
    enough = (~np.isnan(batches)).sum(axis=0) >= _ENOUGH_FOR_QUANTILES
    if enough.any():
        band = np.nanquantile(batches[:, enough], [0.05, 0.95], axis=0)
        axes.plot(times[enough], band.T, color=TRUE, linewidth=0.8)[0].set_label("data: 90%")


def _is_sparse(values: Any) -> bool:
    """Lines would hide samples that stand alone between gaps."""
    return np.isnan(values).mean() > 0.2 or len(values) < 25
