"""A corrected model: its measured and hidden states beside the data and the uncorrected model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from parinv.base.chain import Array
from parinv.report.style import BEFORE, FITTED, OBSERVED, TRUE, new_figure, time_axis
from parinv.stored import Stored

_MOST_STATES, _MOST_BATCHES = 8, 3
_CAPTIONS = {
    "states": "The corrected model against the data, with two standard deviations about each hidden state.",
    "validation": "The corrected model, run freely through records that it was not fitted to.",
}
_VERDICTS = {
    "data": "hidden: determined\nby the data",
    "prior": "hidden: set\nby the prior",
    "unresolved": "hidden: not\nresolved",
    "unjudged": "hidden",
}


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    for view, caption in _CAPTIONS.items():
        if view == "states" and "states/deviation" not in stored:
            caption = "The corrected model against the data, as far as the fit had come."
        if f"{view}/corrected" in stored:
            yield view, _states(stored, view, caption)


def _states(stored: Stored, view: str, caption: str) -> Figure:
    names, labels, batch, times = (stored[f"{view}/{key}"] for key in ("names", "labels", "batch", "times"))
    keys = ("observed", "uncorrected", "corrected", "deviation", "true")
    curves = {key: stored[f"{view}/{key}"] for key in keys if f"{view}/{key}" in stored}
    hidden = stored.summary["hidden"]
    others = [row for row, name in enumerate(names) if name not in hidden]
    unseen = [row for row, name in enumerate(names) if name in hidden]
    shown = (others[: max(_MOST_STATES - len(unseen), _MOST_STATES // 2)] + unseen)[:_MOST_STATES]
    columns = min(len(labels), _MOST_BATCHES)
    figure, grid = new_figure(caption, len(shown), columns, size=(max(8.4 / columns, 3.4), max(4.6 / len(shown), 1.7)))
    for (row, column), axes in np.ndenumerate(grid):
        rows, name = batch == column, names[shown[row]]
        moments, time_label = time_axis(stored, view, times[rows], column)
        _draw(axes, moments, {key: each[rows, shown[row]] for key, each in curves.items()}, name in hidden)
        if column == 0:
            axes.set_ylabel(f"{name}\n{_VERDICTS[hidden[name]]}" if name in hidden else name)
        if row == 0 and len(labels) > 1:
            axes.set_title(f"batch {labels[column]}")
        if row == len(shown) - 1:
            axes.set_xlabel(time_label)
    entries = {
        label: line for axes in grid[:, 0] for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=5)
    return figure


def _draw(axes: Any, times: Array, curves: Mapping[str, Array], is_hidden: bool) -> None:
    corrected = curves["corrected"]
    if np.isfinite(curves["observed"]).any():
        size = 3 if len(times) < 200 else 2
        axes.plot(times, curves["observed"], ".", color=OBSERVED, markersize=size, label="measured", zorder=3)
    axes.plot(times, corrected, color=FITTED, linewidth=1.4, label="corrected", zorder=4)
    if is_hidden and "deviation" in curves:
        low, high = corrected - 2 * curves["deviation"], corrected + 2 * curves["deviation"]
        axes.fill_between(times, low, high, color=FITTED, alpha=0.22, linewidth=0, label="± 2 standard deviations")
    if is_hidden and "true" in curves:
        axes.plot(times, curves["true"], "--", color=TRUE, linewidth=1, label="truth", zorder=5)
    # The uncorrected model may run away, and must not flatten the rest.
    low, high = axes.get_ylim()
    axes.plot(times, curves["uncorrected"], color=BEFORE, linewidth=1, label="uncorrected")
    axes.set_ylim(np.clip(axes.get_ylim(), low - (high - low), high + (high - low)))
