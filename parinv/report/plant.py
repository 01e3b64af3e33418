"""A plant's play-in: its recorded powers beside the model's, before and after the fit."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from parinv.report.style import FITTED, OBSERVED, TRUE, new_figure
from parinv.stored import Stored

_MOST_EVENTS = 8
_CURVES = {"before": (TRUE, "before: the DYR file"), "after": (FITTED, "after the fit")}


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "tables/play_in" not in stored:
        return
    events = list(stored.table("play_in").groupby("event"))
    caption = "The recorded powers, and the model's under the recorded voltage."
    caption += " play_in.csv has the further events." if len(events) > _MOST_EVENTS else ""
    figure, rows = new_figure(caption, len(events[:_MOST_EVENTS]), 2, size=(4.6, 2.8))
    for row, (number, table) in zip(rows, events, strict=False):
        for axes, power, label in zip(row, "pq", ("P (MW)", "Q (Mvar)"), strict=True):
            axes.plot(table["time"], table[power], ".", color=OBSERVED, markersize=3, label="PMU")
            for name, (colour, legend) in _CURVES.items():
                if f"{power} {name}" in table:
                    axes.plot(table["time"], table[f"{power} {name}"], color=colour, linewidth=1, label=legend)
            axes.set(xlabel="time (s)", ylabel=label, title=f"event {number}" if len(events) > 1 else "")
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, markerscale=2)
    yield "play_in", figure
