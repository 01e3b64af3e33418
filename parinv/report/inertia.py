"""A grid's inertias, machine by machine."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from parinv.base.randomness import NINETY_PERCENT
from parinv.report.style import BEFORE, FITTED, TRUE, new_figure
from parinv.stored import Stored


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "tables/machines" not in stored:
        return
    table = stored.table("machines")
    caption = "Each machine's inertia with its 90% interval, on its own base and against the DYR file."
    figure, [[absolute, relative]] = new_figure(caption, 1, 2, size=(4.2, min(1.6 + 0.22 * len(table), 30)))
    rows, filed, reach = np.arange(len(table)), table["H in the file"], NINETY_PERCENT * table["standard error"]
    reach = reach.clip(upper=table["H"])
    for axes, shift, factor in ((absolute, 0, 1), (relative, 100, 100 / filed)):
        axes.plot(filed * factor - shift, rows, "|", color=BEFORE, markersize=14, mew=2, label="DYR file")
        axes.errorbar(table["H"] * factor - shift, rows, xerr=reach * factor, fmt="o", color=FITTED, label="estimate")
        if "true H" in table:
            axes.plot(table["true H"] * factor - shift, rows, "x", color=TRUE, zorder=3, label="truth")
        axes.set(ylim=(len(table) - 0.5, -0.5), yticks=[])
    labels = [f"bus {bus} '{identifier}'" for bus, identifier in zip(table["bus"], table["id"], strict=True)]
    absolute.set(xlabel="H (s)", yticks=rows, yticklabels=labels, xlim=(0, None))
    relative.set_xlabel("change from the DYR file (%)")
    figure.legend(*absolute.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    yield "inertia", figure
