"""The spectra of a grid's ambient records, beside the model's and its modes."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from parinv.base.randomness import NINETY_PERCENT
from parinv.report.style import BEFORE, FITTED, OBSERVED, TRUE, new_figure
from parinv.stored import Stored

_MOST_PANELS = 8


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "densities/fitted" not in stored:
        return
    names, hertz = stored["densities/names"], stored["densities/hertz"]
    shown = np.unique(np.linspace(0, len(names) - 1, _MOST_PANELS).round().astype(int))
    caption = (
        "Spectral densities of the scored series. Each ′ is a derivative in time. Bands are the modes' 90% intervals."
    )
    figure, grid = new_figure(caption, -(-len(shown) // 2), 2, size=(4.2, 2.1))
    modes = stored.table("modes")[["Hz", "error in Hz"]].fillna(0).to_numpy() if "tables/modes" in stored else []
    curves = {
        "observed": (OBSERVED, "records", 0.6),
        "before": (BEFORE, "files", 1.2),
        "fitted": (FITTED, "fitted", 1.4),
    }
    for series, axes in zip(shown, grid.flat, strict=False):
        for key, (colour, label, width) in curves.items():
            axes.loglog(hertz, stored[f"densities/{key}"][:, series], color=colour, linewidth=width, label=label)
        for number, (centre, error) in enumerate(modes):
            reach, label = NINETY_PERCENT * error, "" if number else "modes"
            axes.axvspan(centre - reach, centre + reach, color=TRUE, alpha=0.3, linewidth=0.5, label=label)
        axes.set(title=names[series], xlabel="Hz", xlim=(hertz[0], hertz[-1]))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
    for axes in grid.flat[len(shown) :]:
        axes.set_visible(False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    yield "spectra", figure
